# A W&B sweep over the classifier. Put your dataset after --data, then:
#
#   wandb sweep --project cervai examples/sweep.yaml    # prints the agent's command
#   wandb agent ENTITY/cervai/SWEEP_ID                  # one for each GPU
#   cervai compare runs/sweep --by loss --out runs/sweep-ranking
#
# Each trial gets a folder in --out. All share --store, so the GAN and the segmenter train once.
program: cervai
method: bayes
run_cap: 20
metric:
  name: validation/loss
  goal: minimize
parameters: # Any key of docs/settings.md that leaves the split alone.
  classifier.learning_rate:
    distribution: log_uniform_values
    min: 0.00003
    max: 0.001
  classifier.mixup:
    values: [0, 0.2, 0.4]
  classifier.balanced:
    values: [false, true]
  classifier.augmentation:
    values: [colour, full, stain]
command:
  - ${program}
  - pipeline
  - res_dcgan_roi
  - --data=datasets/herlev
  - --out=runs/sweep
  - --store=runs/sweep/stages
  - ${args}
