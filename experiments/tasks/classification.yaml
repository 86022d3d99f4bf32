model:
  class_path: ClassificationTask
  init_args:
    network:
      class_path: cervai.models.classifier.Classifier
      init_args:
        backbones: [resnet18.a1_in1k]
data:
  class_path: AnyDataModule
  init_args:
    size: 112
trainer:
  max_epochs: 8
  default_root_dir: runs/classification
  callbacks:
    - class_path: ModelCheckpoint
      init_args: {monitor: val/loss, filename: best, save_last: true}
