"""Image encoders in the format of Hugging Face's transformers, an optional extra."""

import inspect
import json
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cervai.errors import InputError, listing
from cervai.models.family import Family, Source
from cervai.models.hub import load_cache_first

_PREFIXES = ("cls_token", "class_embedding", "distillation_token", "register_tokens")
# These name a path, or code to fetch.
_FOREIGN = ("_name_or_path", "auto_map", "_implementation", "_internal", "quantization_config")


def _library() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            "A transformers: backbone needs an extra. Run: pip install 'cervai[transformers]'"
        ) from error
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # It would ask a server to.
    transformers.logging.set_verbosity_error()  # `create` checks what its reports would list.
    transformers.logging.disable_progress_bar()
    return transformers


def _plain(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: _plain(value) for key, value in config.items() if not key.endswith(_FOREIGN)}


def _own_side(processor: Any) -> int:
    size = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    return size.get("height") or size["shortest_edge"]


class TransformersEncoder(Family):
    refuses: ClassVar = {
        "weights": "takes its weights from its folder",
        "timm_options": "is not built by timm",
    }

    @property
    def place(self) -> str:
        return os.path.expanduser(self.name.partition(":")[2])  # noqa: PTH111 (it may be no path)

    @property
    def folder(self) -> Path | None:
        return Path(self.place) if Path(self.place).is_dir() else None

    def _load(self, loader: Callable[..., Any], **options: Any) -> Any:
        load = partial(loader, self.place, trust_remote_code=False, **options)
        return load_cache_first(self.name, load, is_config=not options)

    def source(self, options: Mapping[str, str]) -> Source:
        library = _library()
        if self.folder or self.place.startswith(("/", ".")):
            for name in ("config.json", "preprocessor_config.json"):
                if not Path(self.place, name).is_file():
                    raise InputError(
                        f"{Path(self.place).absolute()} has no {name}. Give a folder to which "
                        "both the model and its image processor were saved by save_pretrained."
                    )
        written, _ = self._load(library.PreTrainedConfig.get_config_dict)
        kind = written.get("model_type")
        if "auto_map" in written or kind == "timm_wrapper" or kind not in library.CONFIG_MAPPING:
            raise InputError(
                f"{self.name} is not built into transformers, and code from a repository "
                "is never run. A timm-format model is named with hf-hub: or local-dir:. Any other "
                "can be wrapped in a class of your own, given as classifier.network."
            )
        config = library.AutoConfig.for_model(**_plain(written))
        config = getattr(config, "vision_config", config)  # Of CLIP and its like.
        arguments = _plain(json.loads(config.to_json_string(use_diff=False)))
        if "mask_ratio" in arguments:  # A masked autoencoder would hide most patches.
            arguments["mask_ratio"] = 0.0
        processor = self._load(library.AutoImageProcessor.from_pretrained)
        normalises = getattr(processor, "do_normalize", False)
        return {
            "architecture": arguments.pop("model_type"),
            "arguments": arguments,
            "mean": list(processor.image_mean) if normalises else [],
            "std": list(processor.image_std) if normalises else [],
            "side": _own_side(processor),
            "fixed": False,
        }

    def create(self, source: Source, size: int, pretrained: bool, weights: Path | None) -> Any:
        library = _library()
        config = library.AutoConfig.for_model(source["architecture"], **_plain(source["arguments"]))
        missing: list[str] = []
        if pretrained:
            options = {"config": config, "dtype": torch.float32, "output_loading_info": True}
            trunk, found = self._load(library.AutoModel.from_pretrained, **options)
            missing = sorted(found["missing_keys"])
        else:
            trunk = library.AutoModel.from_config(
                config, dtype=torch.float32, trust_remote_code=False
            )
        # BERT's dense pooler came along with ViT's code. Its makers use the class token itself.
        if hasattr(getattr(trunk, "pooler", None), "dense"):
            trunk.pooler = None
        used = {name: w for name, w in trunk.named_parameters() if "mask_token" not in name}
        if lacking := [name for name in missing if name in used]:
            raise InputError(f"The weights of {self.name} lack some layers:{listing(lacking, 3)}")
        for name, weight in trunk.named_parameters():
            weight.requires_grad_(name in used)
        return trunk

    def run(self, trunk: Any, images: Tensor) -> tuple[Tensor, Any]:
        resizes = "interpolate_pos_encoding" in inspect.signature(trunk.forward).parameters
        options = {"interpolate_pos_encoding": True} if resizes else {}
        outputs = trunk(pixel_values=images, return_dict=True, **options)
        return outputs.last_hidden_state, outputs.get("pooler_output")

    def pool(self, trunk: Any, last: Tensor, rest: Any) -> Tensor | None:
        if rest is None:
            return last[:, 0] if self.prefix_tokens(trunk) else None
        return rest.flatten(1)

    def last_layer(self, trunk: Any) -> nn.Module | None:
        """Its pooling happens inside it, so Grad-CAM looks at the last of its stages."""
        lists = [each for each in trunk.modules() if isinstance(each, nn.ModuleList) and len(each)]
        return lists[0][-1] if lists else None

    def blocks(self, trunk: Any) -> Any:
        count = getattr(trunk.config, "num_hidden_layers", None)
        lists = [each for each in trunk.modules() if isinstance(each, nn.ModuleList)]
        return lists[0] if count and len(lists) == 1 else []  # Several lists are stages.

    def prefix_tokens(self, trunk: Any) -> int:
        tokens = (w for name, w in trunk.named_parameters() if name.endswith(_PREFIXES))
        return sum(w.numel() // w.shape[-1] for w in tokens)

    def has_attention(self, trunk: Any) -> bool:
        return any("Attention" in type(module).__name__ for module in trunk.modules())
