model:
  class_path: FindingTask
data:
  class_path: TileDataModule
  init_args:
    size: 160
    zoom: 0.5
trainer:
  max_epochs: 40
  default_root_dir: runs/finding
  callbacks:
    - class_path: ModelCheckpoint
      init_args: {monitor: val/loss, filename: best, save_last: true}
