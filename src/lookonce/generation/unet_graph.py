"""The `UNet2DModel` of diffusers as a float32 ONNX graph, built directly from its safetensors file."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.generation.winograd import TileLayout, WinogradGraphBuilder
from lookonce.geometry.arrays import Array
from lookonce.system.concurrency import get_worker_count, open_thread_pool

#: The configuration keys that the graph implements, with the defaults of diffusers.
DEFAULT_UNET_CONFIG: dict[str, Any] = {
    "attention_head_dim": 8,
    "block_out_channels": (224, 448, 672, 896),
    "down_block_types": ("DownBlock2D", "AttnDownBlock2D", "AttnDownBlock2D", "AttnDownBlock2D"),
    "downsample_padding": 1,
    "flip_sin_to_cos": True,
    "freq_shift": 0,
    "in_channels": 3,
    "layers_per_block": 2,
    "norm_eps": 1e-5,
    "norm_num_groups": 32,
    "up_block_types": ("AttnUpBlock2D", "AttnUpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
}
#: The keys for which the graph implements only one value.
_REQUIRED_CONFIG: dict[str, Any] = {
    "act_fn": "silu",
    "add_attention": True,
    "attn_norm_num_groups": None,
    "center_input_sample": False,
    "class_embed_type": None,
    "downsample_type": "conv",
    "mid_block_scale_factor": 1,
    "mid_block_type": "UNetMidBlock2D",
    "num_class_embeds": None,
    "resnet_time_scale_shift": "default",
    "time_embedding_type": "positional",
    "upsample_type": "conv",
}
#: The keys that do not affect inference, or that the weights' shapes already determine.
_IGNORED_CONFIG_KEYS = ("dropout", "num_train_timesteps", "out_channels", "sample_size", "time_embedding_dim")
_SUPPORTED_BLOCK_TYPES = {"DownBlock2D", "AttnDownBlock2D", "UpBlock2D", "AttnUpBlock2D"}
#: The longest period of the sinusoidal timestep embedding.
_MAX_PERIOD = 10000
#: Up to this image area, building the graph takes as long as several steps, and keeping it costs little memory.
_MAX_CACHED_PIXELS = 64 * 64

#: At most one entry: the last small U-Net.
_unet_cache: dict[object, OnnxUNet] = {}


def is_config_supported(config: Mapping[str, Any]) -> bool:
    """Return whether `config`, with its defaults filled in, describes the plain U-Net of the DDPM paper.

    An unknown key could change any layer, so it makes the configuration unsupported.
    """
    public_keys = {key for key in config if not key.startswith("_")}
    other_keys = public_keys - {*DEFAULT_UNET_CONFIG, *_IGNORED_CONFIG_KEYS}
    return (
        all(key in _REQUIRED_CONFIG and config[key] == _REQUIRED_CONFIG[key] for key in other_keys)
        and {*config["down_block_types"], *config["up_block_types"]} <= _SUPPORTED_BLOCK_TYPES
        and config["downsample_padding"] in (0, 1)
        and config["norm_num_groups"] is not None
        and config["block_out_channels"][0] % 2 == 0
    )


class OnnxUNet:
    """A U-Net in ONNX Runtime. It accepts any batch size, and can be called from several threads."""

    def __init__(
        self, weights_path: Path, config: Mapping[str, Any], layouts: Sequence[TileLayout], thread_count: int
    ) -> None:
        self.is_large = layouts[0].height * layouts[0].width > _MAX_CACHED_PIXELS
        with open_thread_pool(get_worker_count()) as executor:
            builder = _UNetBuilder(weights_path, config, executor)
            self._session = OnnxSession(builder.build(layouts), low_memory=self.is_large)
            self._session.prepare(1, thread_count)
            self._kernels = {name: future.result() for name, future in builder.transformed_kernels.items()}

    def __call__(self, images: Array, timestep: float) -> Array:
        """Return the prediction for float32 `images` of shape (batch, channels, height, width)."""
        return self._session(images, np.full((1, 1), timestep, np.float32), **self._kernels)[0]


def load_onnx_unet(
    weights_path: Path, config: Mapping[str, Any], *, height: int, width: int, batch_size: int, thread_count: int
) -> OnnxUNet:
    """Build a U-Net, or return the cached one. The cache serves programs that call `generate` repeatedly.

    Args:
        weights_path: A safetensors file with all the weights.
        config: A configuration that `is_config_supported` accepts.
        height: The image height in pixels.
        width: The image width in pixels.
        batch_size: The batch size to optimize for.
        thread_count: The number of intra-op threads to start the session with.
    """
    depths = range(len(config["block_out_channels"]))
    layouts = tuple(TileLayout.for_batch(height >> depth, width >> depth, batch_size) for depth in depths)
    stat = weights_path.stat()
    cache_key = (weights_path.resolve(), stat.st_mtime_ns, stat.st_ctime_ns, json.dumps(config), layouts)
    unet = _unet_cache.get(cache_key)
    if unet is None:
        _unet_cache.clear()
        unet = OnnxUNet(weights_path, config, layouts, thread_count)
        if not unet.is_large:
            _unet_cache[cache_key] = unet
    return unet


class _UNetBuilder(WinogradGraphBuilder):
    """Builds the graph. Feature maps have the shape (pixels, batch, channels)."""

    def __init__(self, weights_path: Path, config: Mapping[str, Any], executor: Executor) -> None:
        super().__init__(weights_path, executor)
        self._config = config

    def build(self, layouts: Sequence[TileLayout]) -> bytes:
        """Return the serialized model. `layouts` has one entry for each resolution, from the highest to the lowest."""
        height = layouts[0].height
        width = layouts[0].width
        images = self.add_input("images", np.float32, ["batch", self._config["in_channels"], height, width])
        self._time_embedding = self._embed_timestep(self.add_input("timestep", np.float32, [1, 1]))

        features = self.reshape(images, [0, 0, -1], [2, 0, 1])
        kernel, bias = self.get_weight_and_bias("conv_in")
        features = self.direct_conv3x3(features, kernel, TileLayout(height, width).pixel_indices, layouts[0])
        skip_connections = self._add_down_blocks(self.op("Add", features, bias), layouts)
        features = self._add_layer(skip_connections[-1], "mid_block", 0, layouts[-1], has_attention=True)
        features = self._add_layer(features, "mid_block", 1, layouts[-1], has_attention=False)
        features = self._add_up_blocks(features, skip_connections, layouts[::-1])

        features, bias = self._add_norm_conv(features, "conv_norm_out", "conv_out", layouts[0])
        pixels = self.op("Gather", self.op("Add", features, bias), layouts[0].pixel_indices)
        prediction = self.op("Transpose", pixels, perm=[2, 3, 0, 1])
        return self.serialize({"noise": (prediction, ["batch", None, height, width])})

    def _embed_timestep(self, timestep: str) -> str:
        frequency_count = self._config["block_out_channels"][0] // 2
        exponents = np.float32(-np.log(_MAX_PERIOD)) * np.arange(frequency_count, dtype=np.float32)
        frequencies = np.exp(exponents / (frequency_count - self._config["freq_shift"]))
        angles = self.op("Mul", timestep, frequencies)
        op_types = ("Cos", "Sin") if self._config["flip_sin_to_cos"] else ("Sin", "Cos")
        embedding = self.op("Concat", *(self.op(op_type, angles) for op_type in op_types), axis=1)
        embedding = self._silu(self.linear(embedding, "time_embedding.linear_1"))
        # Every residual block applies SiLU to the embedding, so it is applied once here.
        return self._silu(self.linear(embedding, "time_embedding.linear_2"))

    def _add_down_blocks(self, features: str, layouts: Sequence[TileLayout]) -> list[str]:
        """Add the encoder, and return `features` followed by the output of every layer."""
        outputs = [features]
        for index, layout in enumerate(layouts):
            name = f"down_blocks.{index}"
            has_attention = "Attn" in self._config["down_block_types"][index]
            for layer_index in range(self._config["layers_per_block"]):
                outputs.append(self._add_layer(outputs[-1], name, layer_index, layout, has_attention=has_attention))
            if index + 1 < len(layouts):
                kernel, bias = self.get_weight_and_bias(f"{name}.downsamplers.0.conv")
                padding = self._config["downsample_padding"]
                downsampled = self.direct_conv3x3(
                    outputs[-1], kernel, layout.pixel_indices, layouts[index + 1], stride=2, padding=padding
                )
                outputs.append(self.op("Add", downsampled, bias))
        return outputs

    def _add_up_blocks(self, features: str, skip_connections: list[str], layouts: Sequence[TileLayout]) -> str:
        """Add the decoder, which consumes `skip_connections`. `layouts` starts at the lowest resolution."""
        for index, layout in enumerate(layouts):
            name = f"up_blocks.{index}"
            has_attention = "Attn" in self._config["up_block_types"][index]
            for layer_index in range(self._config["layers_per_block"] + 1):
                features = self.op("Concat", features, skip_connections.pop(), axis=2)
                features = self._add_layer(features, name, layer_index, layout, has_attention=has_attention)
            if index + 1 < len(layouts):
                kernel, bias = self.get_weight_and_bias(f"{name}.upsamplers.0.conv")
                features = self.op("Add", self.conv3x3(features, kernel, layout, layouts[index + 1]), bias)
        return features

    def _add_layer(self, features: str, block_name: str, index: int, layout: TileLayout, *, has_attention: bool) -> str:
        features = self._add_residual_block(features, f"{block_name}.resnets.{index}", layout)
        if has_attention:
            features = self._add_attention_block(features, f"{block_name}.attentions.{index}")
        return features

    def _add_residual_block(self, features: str, name: str, layout: TileLayout) -> str:
        hidden, bias = self._add_norm_conv(features, f"{name}.norm1", f"{name}.conv1", layout)
        time_shift = self.op("Add", self.linear(self._time_embedding, f"{name}.time_emb_proj"), bias)
        hidden = self.op("Add", hidden, time_shift)
        hidden, bias = self._add_norm_conv(hidden, f"{name}.norm2", f"{name}.conv2", layout)
        if f"{name}.conv_shortcut.weight" in self:
            shortcut_kernel, shortcut_bias = self.get_weight_and_bias(f"{name}.conv_shortcut")
            features = self.op("MatMul", features, shortcut_kernel[:, :, 0, 0].T)
            bias = bias + shortcut_bias
        return self.op("Add", self.op("Add", features, bias), hidden)

    def _add_attention_block(self, features: str, name: str) -> str:
        has_legacy_names = f"{name}.query.weight" in self
        layers = ("query", "key", "value", "proj_attn") if has_legacy_names else ("to_q", "to_k", "to_v", "to_out.0")
        query_weight, query_bias = self.get_weight_and_bias(f"{name}.{layers[0]}")
        key_weight = self[f"{name}.{layers[1]}.weight"]  # The softmax cancels the key bias.
        value_weight, value_bias = self.get_weight_and_bias(f"{name}.{layers[2]}")
        output_weight, output_bias = self.get_weight_and_bias(f"{name}.{layers[3]}")
        channel_count = len(output_weight)
        head_size = self._config["attention_head_dim"] or channel_count
        query_weight = query_weight / head_size**0.5
        query_bias = query_bias / head_size**0.5
        # The attention weights sum to 1, so the value bias passes through unchanged.
        output_bias = output_bias + output_weight @ value_bias

        def split_heads(tokens: str) -> str:
            return self.reshape(tokens, [0, 0, -1, head_size], [1, 2, 0, 3])  # (batch, heads, pixels, head_size)

        normalized = self._group_norm(features, f"{name}.group_norm")
        if head_size == channel_count:
            # With one head, the key projection folds into the query's, and the value projection into the output's.
            query_weight = key_weight.T @ query_weight
            query_bias = key_weight.T @ query_bias
            output_weight = output_weight @ value_weight
            keys = split_heads(normalized)
            values = keys
        else:
            keys = split_heads(self.op("MatMul", normalized, key_weight.T))
            values = split_heads(self.op("MatMul", normalized, value_weight.T))
        queries = split_heads(self.op("Add", self.op("MatMul", normalized, query_weight.T), query_bias))
        scores = self.op("MatMul", queries, self.op("Transpose", keys, perm=[0, 1, 3, 2]))
        context = self.op("MatMul", self.op("Softmax", scores), values)
        context = self.reshape(self.op("Transpose", context, perm=[2, 0, 1, 3]), [0, 0, -1])
        output = self.op("Add", self.op("MatMul", context, output_weight.T), output_bias)
        return self.op("Add", output, features)

    def _add_norm_conv(self, features: str, norm_name: str, conv_name: str, layout: TileLayout) -> tuple[str, Array]:
        """Add group normalization, SiLU and a convolution. The bias is returned for the caller to fold and add."""
        kernel, bias = self.get_weight_and_bias(conv_name)
        activated = self._silu(self._group_norm(features, norm_name))
        return self.conv3x3(activated, kernel, layout, layout), bias

    def _group_norm(self, features: str, name: str) -> str:
        group_count = self._config["norm_num_groups"]
        weight, bias = (array.reshape(group_count, -1) for array in self.get_weight_and_bias(name))

        def average_groups(values: str) -> str:
            channel_means = self.op("ReduceMean", values, [0])
            return self.op("ReduceMean", self.reshape(channel_means, [-1, *weight.shape]), [2])  # (batch, groups, 1)

        mean = average_groups(features)
        mean_square = average_groups(self.op("Mul", features, features))
        variance = self.op("Sub", mean_square, self.op("Mul", mean, mean))
        scale = self.op("Div", weight, self.op("Sqrt", self.op("Add", variance, self._config["norm_eps"])))
        shift = self.op("Sub", bias, self.op("Mul", mean, scale))
        scaled = self.op("Mul", features, self.reshape(scale, [0, -1]))
        return self.op("Add", scaled, self.reshape(shift, [0, -1]))

    def _silu(self, value: str) -> str:
        return self.op("Mul", value, self.op("Sigmoid", value))
