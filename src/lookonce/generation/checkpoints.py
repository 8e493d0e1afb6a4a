"""Models in the diffusers layout, in a local directory or on the Hugging Face Hub.

Only JSON, vocabulary and safetensors files are read. Each component is loaded by a class from an allowlist, never by
the automatic lookup of diffusers, which imports any module that a model's files name.
"""

import hashlib
import json
import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, override

from safetensors import safe_open

from lookonce.errors import LookonceError, ModelError, UsageError
from lookonce.generation.dependencies import silence_libraries
from lookonce.registry.cache import compute_sha256, is_offline

INDEX_FILENAME = "model_index.json"


class _ComponentSpec(NamedTuple):
    #: The library and the class names that the index may list for the component.
    library: str
    class_names: tuple[str, ...]


_NETWORK_SPECS = {
    "unet": _ComponentSpec("diffusers", ("UNet2DModel", "UNet2DConditionModel")),
    "vae": _ComponentSpec("diffusers", ("AutoencoderKL",)),
    "text_encoder": _ComponentSpec("transformers", ("CLIPTextModel",)),
    "text_encoder_2": _ComponentSpec("transformers", ("CLIPTextModelWithProjection",)),
    "safety_checker": _ComponentSpec("stable_diffusion", ("StableDiffusionSafetyChecker",)),
}
#: The components without weights. The last class is always the one loaded: it supersedes the others.
_PROCESSOR_SPECS = {
    "tokenizer": _ComponentSpec("transformers", ("CLIPTokenizerFast", "CLIPTokenizer")),
    "tokenizer_2": _ComponentSpec("transformers", ("CLIPTokenizerFast", "CLIPTokenizer")),
    "feature_extractor": _ComponentSpec(
        "transformers", ("CLIPFeatureExtractor", "CLIPImageProcessorPil", "CLIPImageProcessor")
    ),
}
_COMPONENT_SPECS = _NETWORK_SPECS | _PROCESSOR_SPECS
#: A component needs every file in one of its lists. A network needs config.json.
_REQUIRED_FILES = {
    "scheduler": [["scheduler_config.json"]],
    "feature_extractor": [["preprocessor_config.json"]],
    "tokenizer": [["tokenizer_config.json", "tokenizer.json"], ["tokenizer_config.json", "vocab.json", "merges.txt"]],
}
_CONFIG_OR_VOCABULARY_FILE = re.compile(
    r"(\w*config|vocab|tokenizer|special_tokens_map|added_tokens)\.json|merges\.txt"
)
#: These configuration keys make a library download code or read other weights.
_FORBIDDEN_CONFIG_KEYS = frozenset(
    {"auto_map", "custom_pipeline", "quantization_config", "transformers_weights", "base_model_name_or_path"}
)
_NO_CODE_POLICY = "lookonce runs no code that comes with a model"
_CHECKSUM_LENGTH = 8


class DiffusersCheckpoint:
    """A pipeline's files. The constructor validates the configurations and does not touch the weights.

    Args:
        name: The model's name in messages.
        directory: The directory that contains the index.
        files: The POSIX paths of the model's files, relative to `directory`.
        supported_pipelines: The pipeline class names to accept.

    Attributes:
        index: The content of model_index.json.
        pipeline_name: The pipeline's class name.
        component_classes: The class name of each component, by component name.

    Raises:
        UsageError: The pipeline or a component is not supported, or it needs the model's own code.
        ModelError: A configuration is unreadable, or a network has no safetensors weights.
    """

    def __init__(
        self, name: str, directory: Path, files: Collection[str], supported_pipelines: Collection[str]
    ) -> None:
        self.name = name
        self._directory = directory
        self._files = files
        self.index = self._read_json(INDEX_FILENAME)

        pipeline_name = self.index.get("_class_name")
        if not isinstance(pipeline_name, str):
            raise UsageError(f"{name} uses a custom pipeline, and {_NO_CODE_POLICY}.")
        if pipeline_name not in supported_pipelines:
            raise UsageError(
                f"{name} is a {pipeline_name}. The supported pipelines are: {', '.join(supported_pipelines)}."
            )
        self.pipeline_name = pipeline_name

        # An absent component is listed as [null, null]. Only IP-Adapters use the image encoder.
        self.component_classes = {
            component: self._resolve_class_name(component, entry)
            for component, entry in self.index.items()
            if isinstance(entry, list) and any(entry) and component != "image_encoder"
        }
        self._weight_files = {
            component: self._find_weight_files(component)
            for component in self.component_classes
            if component in _NETWORK_SPECS
        }
        self._fetch_configs_and_vocabularies()

    def read_config(self, component: str) -> dict[str, Any]:
        """Return the configuration of a network or of the scheduler."""
        if component not in self.component_classes:
            raise ModelError(f"{self.name} has no {component}.")
        if component != "scheduler":
            return self._read_json(self._get_relative_path(component, "config.json"))
        config = self._read_json(self._get_relative_path(component, "scheduler_config.json"))
        return config | {"_class_name": self.component_classes[component]}

    def has_required_files(self) -> bool:
        """Return whether each component has its configuration, and each tokenizer its vocabulary."""
        return all(map(self._has_component_files, self.component_classes))

    def fetch_weights(self, component: str) -> list[Path]:
        """Return the paths of a network's safetensors files, downloading them if necessary."""
        return [self._fetch_file(file) for file in self._weight_files[component]]

    def count_parameters(self) -> int:
        """Return the total number of parameters in all networks, downloading their weights if necessary."""
        parameter_count = 0
        for component in self._weight_files:
            for path in self.fetch_weights(component):
                with self.translate_errors(f"read {path.name}"), safe_open(path, "numpy") as tensors:
                    tensor_names = tensors.keys()
                    parameter_count += sum(math.prod(tensors.get_slice(name).get_shape()) for name in tensor_names)
        return parameter_count

    def compute_versioned_name(self) -> str:
        """Return the directory's name and a checksum of the weights, as `NAME@CHECKSUM`."""
        paths = [path for component in sorted(self._weight_files) for path in self.fetch_weights(component)]
        checksum = hashlib.sha256("".join(map(compute_sha256, paths)).encode()).hexdigest()
        return f"{self._directory.resolve().name}@{checksum[:_CHECKSUM_LENGTH]}"

    def load_component(self, component: str, **network_options: Any) -> Any:
        """Load a network or a processor. `network_options` go to the `from_pretrained` of a network."""
        library = _COMPONENT_SPECS[component].library
        module = import_module(f"diffusers.pipelines.{library}" if component == "safety_checker" else library)
        component_class = getattr(module, self.component_classes[component])
        directory = self._directory / self._get_subdirectory(component)
        with self.translate_errors(f"read {component}"):
            if component in _PROCESSOR_SPECS:
                return component_class.from_pretrained(directory, local_files_only=True)
            if ".fp16" in self.fetch_weights(component)[0].name:
                network_options["variant"] = "fp16"
            if library != "diffusers":
                # Otherwise the configuration could name an attention kernel, which transformers would download.
                network_options["attn_implementation"] = "eager"
            network, loading_info = component_class.from_pretrained(
                directory, use_safetensors=True, local_files_only=True, output_loading_info=True, **network_options
            )
            if loading_info["missing_keys"]:  # Those parameters would keep their random initial values.
                raise ValueError(f"its weights lack the tensor {min(loading_info['missing_keys'])}")
            return network

    @contextmanager
    def translate_errors(self, action: str) -> Iterator[None]:
        """Convert a library's exception to `ModelError`. `action` completes "Cannot ...", as in "read the U-Net"."""
        try:
            yield
        except LookonceError:
            raise
        except Exception as error:  # The libraries raise many unrelated types for a corrupt file.
            reason = f"the key {error} is missing" if isinstance(error, KeyError) else _get_first_line(error)
            raise ModelError(f"Cannot {action} of {self.name}: {reason}") from error

    def _resolve_class_name(self, component: str, entry: list[Any]) -> str:
        """Return the class to load for the index's `[library, class_name]` entry, if it is in the allowlist."""
        spec = _COMPONENT_SPECS.get(component, _ComponentSpec("diffusers", ()))
        if len(entry) == 2 and entry[0] == spec.library:
            class_name = str(entry[1])
            if class_name in spec.class_names:
                return spec.class_names[-1] if component in _PROCESSOR_SPECS else class_name
            if component == "scheduler" and class_name.endswith("Scheduler"):
                return class_name
        qualified_name = ".".join(map(str, entry))
        raise UsageError(
            f"The {component} of {self.name} has the unsupported class {qualified_name}, and {_NO_CODE_POLICY}."
        )

    def _has_component_files(self, component: str) -> bool:
        alternatives = _REQUIRED_FILES.get(component.removesuffix("_2"), [["config.json"]])
        return any(
            all(self._get_relative_path(component, filename) in self._files for filename in filenames)
            for filenames in alternatives
        )

    def _fetch_configs_and_vocabularies(self) -> None:
        subdirectories = {self._get_subdirectory(component) for component in self.component_classes}
        for file in self._files:
            subdirectory, _, filename = file.rpartition("/")
            if subdirectory not in subdirectories or not _CONFIG_OR_VOCABULARY_FILE.fullmatch(filename):
                continue
            if filename.endswith("config.json"):
                self._read_json(file)  # Rejects forbidden keys.
            else:
                self._fetch_file(file)

    def _get_subdirectory(self, component: str) -> str:
        """Return the component's subdirectory. Early models have the U-Net and scheduler beside the index."""
        has_subdirectory = any(file.startswith(f"{component}/") for file in self._files)
        if component in ("unet", "scheduler") and not has_subdirectory:
            return ""
        return component

    def _get_relative_path(self, component: str, filename: str) -> str:
        return f"{self._get_subdirectory(component)}/{filename}".lstrip("/")

    def _find_weight_files(self, component: str) -> list[str]:
        """Return the files that `from_pretrained` will read: the full-precision variant, or else the fp16 one."""
        is_diffusers_network = _NETWORK_SPECS[component].library == "diffusers"
        stem = self._get_relative_path(component, "diffusion_pytorch_model" if is_diffusers_network else "model")
        # The libraries also accept legacy names for a shard index, and unpickle any other file type that it lists.
        shards_by_index = {
            file: self._read_shard_index(component, file)
            for file in self._files
            if re.fullmatch(rf"{stem}\..*safetensors\..*\.json", file)
        }
        if all(shard.endswith(".safetensors") for shards in shards_by_index.values() for shard in shards):
            for variant in ("", ".fp16"):
                if shards := shards_by_index.get(f"{stem}.safetensors.index{variant}.json"):
                    if all(shard in self._files for shard in shards):
                        return shards
                    break
                single_file = f"{stem}{variant}.safetensors"
                if single_file in self._files:
                    return [single_file]
        raise ModelError(
            f"{self.name} has no safetensors weights for its {component}. Pickled weights (.bin, .ckpt) can run code, "
            "and are never loaded."
        )

    def _read_shard_index(self, component: str, index_file: str) -> list[str]:
        with self.translate_errors(f"read {index_file}"):
            shard_names = self._read_json(index_file)["weight_map"].values()
            return sorted({self._get_relative_path(component, name) for name in shard_names})

    def _read_json(self, file: str) -> dict[str, Any]:
        with self.translate_errors(f"read {file}"):
            content = dict(json.loads(self._fetch_file(file).read_bytes()))
        for key, value in content.items():
            if value and key in _FORBIDDEN_CONFIG_KEYS:
                raise UsageError(f"{file} of {self.name} sets {key}. {_NO_CODE_POLICY}, and loads only plain weights.")
        return content

    def _fetch_file(self, file: str) -> Path:
        return self._directory / file


class _HubCheckpoint(DiffusersCheckpoint):
    """A snapshot in the Hugging Face cache, whose directory is named after the commit hash."""

    @override
    def compute_versioned_name(self) -> str:
        return f"{self.name}@{self._directory.name}"

    @override
    def _fetch_file(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        path = self._directory / file
        if not path.exists():
            if file not in self._files:
                raise FileNotFoundError("the repository has no such file")
            _check_downloads_allowed(self.name)
            with _translate_hub_errors(self.name):
                hf_hub_download(self.name, file, revision=self._directory.name)
        return path


def open_local_checkpoint(directory: Path, supported_pipelines: Collection[str]) -> DiffusersCheckpoint:
    """Open the diffusers model in `directory`."""
    return DiffusersCheckpoint(str(directory), directory, _list_files(directory), supported_pipelines)


def open_hub_checkpoint(
    repository: str, revision: str | None, supported_pipelines: Collection[str]
) -> DiffusersCheckpoint:
    """Open a diffusers model on the Hugging Face Hub. Its weights are downloaded on first use.

    A complete snapshot in the cache is used without a network request, so that results do not change and start-up
    does not wait. A partial snapshot, such as one from an interrupted download, is completed.
    """
    from huggingface_hub import hf_hub_download, list_repo_files, try_to_load_from_cache

    with _translate_hub_errors(repository):
        cached_index = try_to_load_from_cache(repository, INDEX_FILENAME, revision=revision)
    if isinstance(cached_index, str):
        directory = Path(cached_index).parent
        with suppress(ModelError):
            checkpoint = _HubCheckpoint(repository, directory, _list_files(directory), supported_pipelines)
            if checkpoint.has_required_files():
                return checkpoint

    _check_downloads_allowed(repository)
    with _translate_hub_errors(repository):
        directory = Path(hf_hub_download(repository, INDEX_FILENAME, revision=revision)).parent
        files = list_repo_files(repository, revision=directory.name)
    return _HubCheckpoint(repository, directory, files, supported_pipelines)


def _check_downloads_allowed(repository: str) -> None:
    if is_offline():
        raise ModelError(f"Cannot download {repository}: LOOKONCE_OFFLINE forbids downloads.")


@contextmanager
def _translate_hub_errors(repository: str) -> Iterator[None]:
    try:
        with silence_libraries("huggingface_hub"):
            yield
    except Exception as error:  # The errors of huggingface_hub and of its HTTP client have no common base class.
        raise ModelError(
            f"There is no directory {repository}, and the download from Hugging Face failed: {_get_first_line(error)}"
        ) from error


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _list_files(directory: Path) -> set[str]:
    paths = [*directory.glob("*"), *directory.glob("*/*")]
    return {path.relative_to(directory).as_posix() for path in paths if path.is_file()}
