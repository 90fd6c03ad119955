import pytest
import timm
import torch
from torch import nn
from toys import Net, assert_same, context_of, exposed, linear, net, randn, seeded, squares

import conceptgauge as cg


class Untraceable(Net):
    def forward(self, images):
        return super().forward(images if images.sum() > 0 else -images)


def variants():
    model, untraceable = net(), Untraceable().double()
    untraceable.load_state_dict(model.state_dict())
    own = cg.Model(model, heads={"early": lambda x: model.classifier(model.bottleneck(model.late(x).mean((2, 3))))})
    return {"graph": model, "user": own, "hook": untraceable}


def test_all_three_ways_give_the_same_numbers():
    reports = []
    for method, model in variants().items():
        with context_of(model, squares()) as context:
            assert context.model.head(context.layer("early")).method == method
        metrics = [cg.Fidelity(), cg.ConceptSHAP(), cg.Sobol(points=8), cg.Completeness(decoder="mlp", steps=2)]
        reports.append(
            cg.evaluate(
                model,
                squares(),
                concepts=cg.Directions("early", vectors=randn(3, 5)),
                metrics=metrics,
                fit_data=squares(seed=1),
            )
        )
    assert_same(reports[0], reports[1])
    assert_same(reports[0], reports[2])


@pytest.mark.parametrize(("method", "runs"), [("graph", 0), ("user", 0), ("hook", 1)])
def test_the_layers_before_do_not_run_again(method, runs):
    with context_of(variants()[method], squares()) as context:
        layer, calls = context.layer("early"), []
        batch = context.trial(cg.core.Needs([layer]))
        rest = context.model.head(layer).bind(batch.features(layer), batch.inputs)
        with context.model.module.early[0].register_forward_hook(lambda *_: calls.append(1)):
            for _ in range(3):
                rest(torch.zeros(2, 64, 5, dtype=torch.float64, device=layer.device))
    assert len(calls) == runs


@pytest.mark.parametrize(("leak", "runs"), [(0, 0), (1e-5, 1)])
def test_earlier_blocks_are_skipped_unless_a_path_leads_around_the_layer(leak, runs):
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 4)) for _ in range(3))

        def forward(self, rows):
            first = self.blocks[0](rows if rows.isfinite().all() else -rows)
            return self.blocks[2](self.blocks[1](first)) + leak * first

    with context_of(seeded(Stack), randn(4, 4)) as context:
        layer, calls = context.layer("blocks.1"), []
        batch = context.trial(cg.core.Needs([layer]))
        rest = context.model.head(layer).bind(batch.features(layer), batch.inputs)
        with context.model.module.blocks[0][0].register_forward_hook(lambda *_: calls.append(1)):
            rest(batch.features(layer).values.expand(3, -1, -1, -1))
    assert len(calls) == runs


def test_a_layer_inside_a_residual_block_falls_back_on_the_hook():
    model = seeded(
        lambda: timm.models.ResNet(
            timm.models.resnet.BasicBlock, (1, 1, 1, 1), channels=(4, 4, 4, 4), zero_init_last=False
        )
    )
    with context_of(model, randn(2, 3, 64, 64)) as context:
        heads = [context.model.head(context.layer(layer)) for layer in ("layer3.0.conv1", "layer3", "layer4")]
        assert [(head.method, head.affine is not None) for head in heads] == [
            ("hook", False),
            ("graph", False),
            ("graph", True),
        ]
        torch.testing.assert_close(heads[2].affine.weight, context.model.module.fc.weight.T)


@pytest.mark.parametrize("bend", [nn.ReLU(), nn.Hardtanh(-20, 20), nn.AdaptiveMaxPool2d(1)])
def test_a_head_that_bends_anywhere_is_not_affine(bend):
    model = exposed(bend, nn.AdaptiveAvgPool2d(1), nn.Flatten(), linear(randn(2, 3)))
    with context_of(model, randn(2, 3, 5, 5).abs()) as context:
        assert context.model.head(context.layer("0")).affine is None


def test_a_wrong_head_is_refused():
    model = net()
    wrong = cg.Model(model, heads={"bottleneck": lambda x: -model.classifier(x)})
    with pytest.raises(cg.InputError, match="does not reproduce"):
        cg.evaluate(wrong, squares(), concepts=cg.Units("bottleneck"), metrics=cg.Fidelity(decoder="own"))
