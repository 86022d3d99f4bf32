# The papers' own sizes. They need a GPU.
unet: {extends: paper}
gan: {extends: paper, repeats: 3}

one_network: {extends: paper_resnet}
vote: {extends: paper_vote}
feature_ensemble: {extends: paper}

variants: {extends: paper, folds: 5}
sipakmed: {extends: paper}
caspnet: {extends: paper_caspnet}

lbc: {extends: paper_screening, folds: 5}
cric: {extends: paper_screening}

cervixnet: {folds: 5, classifier: {size: 384}}
cervigram_pretrained: {extends: cervigram_pretrained, folds: 5}
control:
  classifier: {size: 384, augmentation: turns, balanced: true, epochs: 30}
