"""A method of one's own: adversarial logit pairing (Kannan, Kurakin and Goodfellow, 2018).

    ncat-pipeline train cifar10-small --data data/cifar10 --out runs/pairing \
        method.name=examples/own_method.py:LogitPairing method.strength=0.5
"""

from pipeline import Adversary, Batch, Cost, Method, Outcome, TrainingModel, pgd_attack


class LogitPairing(Method):
    """Cross-entropy on attacked images, plus their logits' squared distance from clean ones."""

    class Settings(Method.Settings):
        strength: float = 0.5
        steps: int = 3

    settings: Settings

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        start, steps = adversary.random_start(batch), self.settings.steps
        attacked = model.attack(
            pgd_attack, batch.images, adversary.threat, batch.attack_loss, start, steps
        )
        clean_logits, attacked_logits = model(batch.images), model(attacked)

        error = batch.cross_entropy(attacked_logits)
        pairing = (attacked_logits - clean_logits).square().mean()
        terms = {"pairing": pairing, "attacked_accuracy": batch.accuracy(attacked_logits)}
        return Outcome(error + self.settings.strength * pairing, attacked, terms)

    def cost(self) -> Cost:
        steps = self.settings.steps
        return Cost(attack_steps=steps, passes=2 * steps + 6, training_passes=6)
