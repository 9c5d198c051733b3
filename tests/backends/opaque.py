"""A known model behind the interface for users' own models, which hides its exact route."""


class Opaque:
    def __init__(self, model):
        self.model, self.graph, self.states = model, model.graph, dict(model.states)

    def log_density(self, frame):
        return self.model.log_density(frame)

    def sample(self, n, seed):
        return self.model.sample(n, seed)


def hidden(envs):
    return type(envs)({name: Opaque(model) for name, model in envs.sources.items()}, targets=envs.targets)
