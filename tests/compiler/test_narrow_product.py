import pytest
import torch

from longrein.compiler import inductor, narrow_product


@pytest.mark.slow
def test_it_gives_the_product_for_any_rows_depth_and_layout():
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        return torch.randn(*shape, generator=generator)

    def products(wide, tall, stack, weight):
        pairs = [(wide[:rows], tall) for rows in (1, 6, 13)]  # with a depth of several blocks, and a part of one
        pairs += [(tall.T, tall), (wide[1::2, 3:67], weight.T), (tall[:, :9].tanh(), weight[:9, :32]), (stack, stack)]
        return [left @ right for left, right in pairs] + [tall.T @ wide.T[:, :3], torch.addmm(weight[0], tall, weight)]

    arguments = random(13, 150), random(150, 64), random(2, 32, 32), random(64, 64)
    graph, _, _ = inductor.trace(products, arguments, list(arguments))
    assert str(graph.graph).count("longrein.narrow_product") == (10 if narrow_product.suits(arguments[3]) else 0)
    found = inductor.compile_step(products, arguments, list(arguments))(list(arguments))
    for ours, exact in zip(found, products(*(each.double() for each in arguments)), strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=1e-5, atol=1e-4)
