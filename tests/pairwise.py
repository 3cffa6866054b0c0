"""A small table of cases in which every allowed pair of values appears."""

import inspect
import itertools
import random


class Design:
    """`features` has the values of each feature, the plainest first. A rule is a function of some features, by their
    names, that says whether their values go together. Features that rules tie closely should come first."""

    def __init__(self, features, rules):
        self.features = features
        self.rules = {rule: tuple(inspect.signature(rule).parameters) for rule in rules}
        self._rules_on = {name: [rule for rule, names in self.rules.items() if name in names] for name in features}

    def pairs(self):
        """Every two values of different features, allowed or not."""
        settings = [(name, value) for name, values in self.features.items() for value in values]
        return [pair for pair in itertools.combinations(settings, 2) if pair[0][0] != pair[1][0]]

    def rows(self, seed):
        """Each row starts from a pair that no row has yet. Its other features take the values that add the most
        pairs, or else the plainest, so that expensive values appear no more often than they must."""
        pairs, covered, rows = self.pairs(), set(), []
        random.Random(seed).shuffle(pairs)
        pairs.sort(key=lambda pair: -len(self.features[pair[0][0]]) * len(self.features[pair[1][0]]))

        def most_useful_first(name, row):
            def repeats(value):
                return sum((setting, (name, value)) in covered for setting in row.items())

            return sorted(self.features[name], key=repeats)

        for pair in pairs:
            if pair not in covered and self.completed(dict(pair)):
                rows.append(self.completed(dict(pair), most_useful_first))
                covered.update(itertools.permutations(rows[-1].items(), 2))
        return rows

    def completed(self, settings, order=None, ignoring=None):
        """A row that has these settings and obeys all rules but `ignoring`, or None if there is none."""

        def is_allowed(row, name):
            applying = [rule for rule in self._rules_on[name] if all(each in row for each in self.rules[rule])]
            return all(rule is ignoring or rule(*map(row.get, self.rules[rule])) for rule in applying)

        def extended(row):
            name = next((name for name in self.features if name not in row), None)
            if name is None:
                return {name: row[name] for name in self.features}
            for value in order(name, row) if order else self.features[name]:
                longer = row | {name: value}
                if is_allowed(longer, name) and (whole := extended(longer)):
                    return whole
            return None

        return extended(settings) if all(is_allowed(settings, name) for name in settings) else None

    def violations(self, rule):
        """For each combination that `rule` forbids, a row that breaks this rule alone, where there is one."""
        names = self.rules[rule]
        for values in itertools.product(*map(self.features.get, names)):
            if not rule(*values) and (row := self.completed(dict(zip(names, values, strict=True)), ignoring=rule)):
                yield row
