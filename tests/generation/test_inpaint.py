import numpy as np

from lookonce.generation.inpaint import compute_mask_crop, compute_working_size, resize_mask_to_latent_grid


def test_crop_and_latent_grid_cover_every_masked_pixel():
    rng = np.random.default_rng(0)
    for _ in range(100):
        shape = rng.integers(1, 400, 2)
        rows, columns = rng.integers(0, shape, (rng.integers(1, 4), 2)).T
        mask = np.zeros(shape, bool)
        mask[rows, columns] = True

        cropped_mask = mask[compute_mask_crop(mask, 64)]
        assert cropped_mask.sum() == mask.sum()

        height, width = cropped_mask.shape
        size = compute_working_size(width, height, (64, 64), 8)
        latent_mask = np.array(resize_mask_to_latent_grid(cropped_mask, size, 8))[::8, ::8]
        latent_coordinates = (np.argwhere(cropped_mask) + 0.5) * latent_mask.shape / cropped_mask.shape
        assert latent_mask[*latent_coordinates.astype(int).T].all()
