# Sizes for a laptop. Each entry is a recipe, and may name the function in `work` that runs it.
unet:
  segmenter:
    width: 16
    size: 64
    pretrained: false
    augmentation: colour
    loss: jaccard
    learning_rate: 3.0e-3
    weight_decay: 0
    schedule: cosine
    batch_size: 16
    epochs: 20
    epoch_steps: 32  # So that generated images add no steps.
    turns: 1

gan:
  repeats: 3
  gan:
    size: 64
    reconstruction: 0
    epochs: 24
    amount: 3  # Enough of every class to match the training cells' mix.
    truncation: 1

one_network:
  extends: paper
  work: frozen.train
  classifier: {backbones: [resnet50.a1_in1k], size: 224, ensemble: vote}
vote:
  extends: paper
  work: frozen.train
  classifier:
    backbones:
      - resnet50.a1_in1k
      - vgg16.tv_in1k
      - densenet121.ra_in1k
      - efficientnet_b2.ra_in1k
      - mobilenetv2_100.ra_in1k
    size: 224
    ensemble: vote
feature_ensemble:
  extends: paper
  work: frozen.train
  classifier:
    backbones:
      - resnet50.a1_in1k
      - vgg16.tv_in1k
      - densenet121.ra_in1k
      - efficientnet_b2.ra_in1k
      - mobilenetv2_100.ra_in1k
      - inception_v3.tv_in1k
    size: 224
    epochs: 50

variants: {folds: 5}
sipakmed: {}
caspnet: {extends: caspnet}

# A few hundred steps must do the work of the paper's 100 epochs, so they are smaller and bolder.
lbc:
  extends: paper_screening
  folds: 3
  finder: {patches: 4}
  classifier: &resnet {epochs: 4, batch_size: 64, learning_rate: 5.0e-4, schedule: cosine}
cric:
  extends: paper_screening
  classifier: *resnet

cervixnet: {folds: 5, classifier: {size: 192}}
cervigram_pretrained: {extends: cervigram_pretrained, folds: 5}
control:
  classifier: {size: 192, augmentation: turns, balanced: true, epochs: 10}
