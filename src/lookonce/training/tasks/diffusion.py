"""A denoising diffusion model with classifier-free guidance."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from lookonce.models.trained.metadata import ModelMetadata
from lookonce.training.data import TrainingData
from lookonce.training.networks.denoiser import PatchDenoiser
from lookonce.training.tasks.base import TaskOptions
from lookonce.training.tasks.classification import LabeledBatch
from lookonce.training.tasks.generative import shift_randomly
from lookonce.training.tasks.sample_quality import SamplingTask

#: A cosine schedule with v-prediction (Salimans and Ho 2022), which stays well conditioned at the highest noise level.
_SCHEDULER_CONFIG = {
    "num_train_timesteps": 1000,
    "beta_schedule": "squaredcos_cap_v2",
    "prediction_type": "v_prediction",
    "timestep_spacing": "trailing",
}
#: The probability that a sample's label is replaced by the unconditional one, which guidance needs.
_LABEL_DROP_PROBABILITY = 0.1


class DiffusionTask(SamplingTask):
    """The task "diffusion", which needs diffusers."""

    learning_rate = 2e-3
    max_default_size = 32
    max_validation_samples = 100
    class_parameter_names = ("unet.class_embedding.weight",)

    def __init__(self, data: TrainingData, options: TaskOptions) -> None:
        from diffusers import DDPMScheduler

        super().__init__(data, options)
        self.network = PatchDenoiser(self.image_shape, len(data.classes))
        self._scheduler = DDPMScheduler(**_SCHEDULER_CONFIG)
        if self.input_size <= 32:
            self.default_batch_size = 32
        elif self.input_size <= 64:
            self.default_batch_size = 16
        else:
            self.default_batch_size = 8

    def get_class_row_count(self, class_count: int) -> int:
        return class_count + 1

    def build_metadata(self, name: str) -> ModelMetadata:
        return replace(super().build_metadata(name), schedule=_SCHEDULER_CONFIG)

    def compute_loss(self, batch: LabeledBatch) -> Tensor:
        """Return the mean squared error of the predicted velocity."""
        images = shift_randomly(batch.inputs.to(self.device), self.max_shift)
        labels = batch.labels.to(self.device)
        count = len(images)
        timestep_count = len(self._scheduler)
        timestep_draws, label_draws = torch.rand(2, count, device=self.device)
        # Timesteps are stratified over the batch. The square root favors high noise, where shapes are decided.
        noise_fractions = ((torch.arange(count, device=self.device) + timestep_draws) / count).sqrt()
        timesteps = (noise_fractions * timestep_count).long().clamp(max=timestep_count - 1)
        class_count = len(self.data.classes)
        if class_count > 1:
            labels = torch.where(label_draws < _LABEL_DROP_PROBABILITY, class_count, labels)
        noise = torch.randn_like(images)
        velocity = self.network(self._scheduler.add_noise(images, noise, timesteps), timesteps, labels)
        return functional.mse_loss(velocity, self._scheduler.get_velocity(images, noise, timesteps))
