from .tensor.direct import DirectEngine
class Engines:
    def __init__(self, rows, metric):
        self.rows, self.metric = rows, metric
        self.direct = DirectEngine(rows, metric)
    def choose(self, name, queries, k):
        return self.direct
    def distinct(self, engine, queries):
        return None
