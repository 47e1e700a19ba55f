import numpy as np
import pytest
import torch

from aurora import GPF

CURVES = {"arctan": np.arctan, "tanh": np.tanh, "log": lambda x: np.sign(x) * np.log1p(abs(x))}


@pytest.mark.parametrize("placement", ["velocity", "gradient"])
@pytest.mark.parametrize("projection", CURVES)
def test_steps_follow_the_formula(projection, placement):
    lr, alpha, beta, momentum, decay = 0.05, 0.3, 7.0, 0.8, 0.01
    random = np.random.default_rng(0)
    weights = [random.normal(size=shape) for shape in [(3, 4), (5,)]]
    velocities = [np.zeros_like(w) for w in weights]
    parameters = [torch.nn.Parameter(torch.tensor(w)) for w in weights]
    optimizer = GPF(parameters, lr, alpha, beta, momentum, projection, placement, decay)
    for _ in range(5):
        for parameter, w, v in zip(parameters, weights, velocities, strict=True):
            gradient = random.normal(size=w.shape)
            parameter.grad = torch.tensor(gradient)
            g = gradient + decay * w
            if placement == "velocity":
                v[:] = momentum * v + g
                w -= lr * alpha * CURVES[projection](beta * v)
            else:
                v[:] = momentum * v + alpha * CURVES[projection](beta * g)
                w -= lr * v
        optimizer.step()
    for parameter, w in zip(parameters, weights, strict=True):
        np.testing.assert_allclose(parameter.detach(), w, rtol=1e-12)


def test_it_takes_a_closure_and_leaves_gradients_and_unused_parameters_alone():
    used, unused = (torch.nn.Parameter(torch.ones(2)) for _ in range(2))

    def closure():
        loss = used.square().sum()
        loss.backward()
        return loss

    assert GPF([used, unused], lr=0.1, alpha=1, beta=1).step(closure) == 2
    assert used.tolist() == pytest.approx([1 - 0.1 * np.arctan(2)] * 2)
    assert (used.grad.tolist(), unused.tolist()) == ([2, 2], [1, 1])


@pytest.mark.parametrize("bad", [{"beta": 0}, {"momentum": 1}, {"projection": "atan"}, {"lr": -1}])
def test_impossible_settings_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        GPF([torch.nn.Parameter(torch.ones(1))], **{"lr": 0.1, "alpha": 1, "beta": 1} | bad)
