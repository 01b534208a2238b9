"""AdamW and the cosine policy once more, from the public interface alone."""

import math

import numpy as np

import mpicaffe


@mpicaffe.register_lr_policy("own_cosine")
def cosine(param, iteration):
    progress = (iteration - param.warmup_iter) / (param.max_iter - param.warmup_iter)
    return param.min_lr + (param.base_lr - param.min_lr) * math.cos(progress * math.pi / 2) ** 2


@mpicaffe.register_solver("OwnAdamW")
class AdamW(mpicaffe.Solver):
    history_size = 2

    def update_weights(self, weights, gradient, history, rate, decay):
        (means, squares), steps = history, self.iter + 1
        means += 0.1 * (gradient - means)
        squares += 0.001 * (gradient**2 - squares)
        spread = np.sqrt(squares / (1 - 0.999**steps)) + self.param.delta
        weights -= rate * (means / (1 - 0.9**steps) / spread + decay * weights)
