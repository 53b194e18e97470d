"""Seeded batches of crops. Each is a function of its step, so a resumed run is the same run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.random import Generator

from delineo_engine.core.arrays import Array
from delineo_training.augmentation.paper_transforms import shuffle_noise
from delineo_training.recipe import Recipe


class CropSampler(Protocol):
    def count_epoch_crops(self, side_px: int) -> int:
        """Return the number of crops that cover the example once."""

    def sample_crop(self, rng: Generator, side_px: int) -> tuple[Array, Array]:
        """Sample an input and its target, both channels first."""


@dataclass(frozen=True)
class BatchSampler:
    sources: Sequence[CropSampler]
    probabilities: Array
    recipe: Recipe

    def __len__(self) -> int:
        schedule = self.recipe.schedule
        crops = sum(source.count_epoch_crops(schedule.crop_px) for source in self.sources)
        return schedule.steps or (schedule.epochs or 1) * math.ceil(crops / schedule.batch_size)

    def sample_batch(self, step: int, rank: int = 0, processes: int = 1) -> tuple[Array, Array]:
        """Sample one process's shard of the step's batch."""
        schedule = self.recipe.schedule
        rng = np.random.default_rng([schedule.seed, step, rank])
        chosen = rng.choice(
            len(self.sources), schedule.batch_size // processes, p=self.probabilities
        )
        crops = [self._sample_crop(rng, self.sources[index]) for index in chosen]
        images, targets = (np.stack(part) for part in zip(*crops, strict=True))
        return images, targets

    def _sample_crop(self, rng: Generator, source: CropSampler) -> tuple[Array, Array]:
        image, target = source.sample_crop(rng, self.recipe.schedule.crop_px)
        settings = self.recipe.augmentation
        if settings.noise_shuffle and rng.random() < settings.noise_shuffle:
            for plane in image[: len(image) - self.recipe.card.task.needs_region]:
                plane[:] = shuffle_noise(rng, plane)
        if settings.quarter_turns:
            rotation_count = int(rng.integers(4))
            image, target = (np.rot90(each, rotation_count, (1, 2)) for each in (image, target))
        return image, target
