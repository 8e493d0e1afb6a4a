"""The semantic segmentation network."""

from torch import Tensor
from torch.nn import functional

from lookonce.training.networks.backbones import Backbone, UNetDecoder
from lookonce.training.networks.base import ExportableNetwork, InputSpec, make_image_input_specs, to_float_images


class SegmentationUNet(ExportableNetwork):
    """Maps (N, 3, H, W) RGB images in [0, 1] to (N, class_count, H / 4, W / 4) logits."""

    def __init__(self, backbone: Backbone, class_count: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.decoder = UNetDecoder(backbone.out_channels, class_count)

    def forward(self, images: Tensor) -> Tensor:
        return self.decoder(self.backbone(images))

    def get_input_specs(self) -> dict[str, InputSpec]:
        return make_image_input_specs()

    def forward_inference(self, *inputs: Tensor) -> dict[str, Tensor]:
        (images,) = inputs
        return {"chances": functional.softmax(self(to_float_images(images)), 1)}
