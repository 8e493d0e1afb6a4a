"""Helpers for image generation tests that need no torch."""

import numpy as np

from lookonce.generation.base import GeneratedImage, ImageGenerator, sample_normal_noise, to_uint8_images

CIFAR_MODEL = "google/ddpm-cifar10-32"


class NoiseGenerator(ImageGenerator):
    """Generates 50x40 images of noise, in batches on two threads."""

    name = "noise"
    classes = ("3", "big cat", "7")
    batch_size = 3
    worker_count = 2

    def generate_batch(self, requests, settings):
        noise = sample_normal_noise([request.seed for request in requests], (3, 40, 50))
        return [GeneratedImage(image) for image in to_uint8_images(noise)]


def compute_max_difference(first, second):
    """Return the largest absolute pixel difference between two images, or two lists of images."""
    return np.abs(np.array(first, int) - np.array(second, int)).max()
