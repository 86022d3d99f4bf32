import signal

from tests.helpers import in_new_process, pipeline, pipeline_arguments

# Dies without warning in the middle of the named task's second epoch.
KILLED_RUN = """
import os, signal, sys
from cervai.cli.main import main
from cervai.training.callbacks import Display

def die(self, trainer, task, *rest):
    if type(task).__name__ == sys.argv[1] and trainer.current_epoch == 1:
        os.kill(os.getpid(), signal.SIGKILL)

Display.on_train_batch_end = die
main(sys.argv[2:])
"""


def test_a_run_killed_in_every_stage_ends_as_if_it_never_was(demo, all_runs, tmp_path, capsys):
    arguments = pipeline_arguments("res_dcgan_roi", demo, tmp_path)
    printed = []
    for task in ("GANTask", "SegmentationTask", "ClassificationTask"):
        killed = in_new_process(KILLED_RUN, task, *arguments)
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        printed.append(killed.stdout)
    assert not (tmp_path / "predictions.csv").exists()
    assert pipeline("res_dcgan_roi", demo, tmp_path) == 0
    printed.append(capsys.readouterr().out)

    for stage, text in zip(("GAN", "Segmenter", "Classifier"), printed[1:], strict=True):
        assert f"{stage}: continuing after epoch 1" in text
        assert f"{stage} 1/2" not in text
    for name in ("predictions.csv", "segmentation.csv", "model/classifier-0.safetensors"):
        assert (tmp_path / name).read_bytes() == (all_runs / "res_dcgan_roi" / name).read_bytes()
    assert not list(tmp_path.rglob("*.ckpt"))
