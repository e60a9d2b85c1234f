"""Each family of operators, and the loop that one would write in its place."""

from collections import Counter, defaultdict, deque
from operator import add, itemgetter, sub

from benchmarks.texts import TEXT

WINDOW = 5
TABLE = {word: len(word) for word in " ".join(TEXT).split()[::3]}


def pairs(lines):
    return lines.flatMap(str.split).map(lambda word: (word, 1))


def count_words(lines, counts):
    for line in lines:
        for word in line.split():
            counts[word] = counts.get(word, 0) + 1
    return counts


def loop_running(batches):
    counts = {}
    for batch in batches:
        count_words(batch, counts)
    return counts


def loop_each(batches):
    return deque((count_words(batch, {}) for batch in batches), maxlen=1)[0]


def loop_sliding(batches):
    panes, totals = deque(), Counter()
    for batch in batches:
        panes.append(count_words(batch, {}))
        totals.update(panes[-1])
        for word, count in panes.popleft().items() if len(panes) > WINDOW else ():
            totals[word] -= count
            if not totals[word]:
                del totals[word]
    return totals


def last_of(results):
    return dict(deque(results, maxlen=1)[0])


def count_on(word, one, state):
    state.update(total := (state.getOption() or 0) + one)
    return word, total


def loop_emitting(batches):
    counts = {}
    for batch in batches:
        emitted = []
        for line in batch:
            for word in line.split():
                total = counts[word] = counts.get(word, 0) + 1
                emitted.append((word, total))
    return dict(emitted)


def loop_lookup(batches):
    return last_of(
        [(word, (1, TABLE.get(word))) for line in batch for word in line.split()]
        for batch in batches
    )


def look_up(lines):
    table = lines.context().sparkContext.parallelize(TABLE.items())
    return pairs(lines).transform(lambda rdd: rdd.leftOuterJoin(table))


def loop_join(batches):
    def rows(batch):
        counts = count_words(batch, {})
        return [(word, (1, counts[word])) for line in batch for word in line.split()]

    return last_of(map(rows, batches))


def loop_grouping(batches):
    def groups(batch):
        lists = defaultdict(list)
        for line in batch:
            for word in line.split():
                lists[word].append(1)
        return lists

    return last_of(map(groups, batches))


def loop_sorting(batches):
    return last_of(sorted(count_words(b, {}).items(), key=itemgetter(1)) for b in batches)


def loop_stateless(batches):
    return last_of([(line, len(line)) for line in batch if line.strip()] for batch in batches)


def loop_trying(batches):
    def rows(batch):
        good, bad = [], []
        for line in batch:
            try:
                good.append(first_word(line))
            except IndexError as error:
                bad.append((line, repr(error)))
        return good

    return last_of(map(rows, batches))


def first_word(line):
    return line.split()[0], 1


def trying(lines):
    results, failures = lines.tryMap(first_word)
    failures.foreachRDD(lambda _: None)
    return results


OPERATORS = {
    "filter and map": (
        lambda s: s.filter(str.strip).map(lambda line: (line, len(line))),
        loop_stateless,
    ),
    "tryMap": (trying, loop_trying),
    "reduceByKey": (lambda s: pairs(s).reduceByKey(add), loop_each),
    "countByValue": (lambda s: s.flatMap(str.split).countByValue(), loop_each),
    "updateStateByKey": (
        lambda s: pairs(s).updateStateByKey(lambda new, old: sum(new) + (old or 0)),
        loop_running,
    ),
    "reduceByKeyAndWindow, inverse": (
        lambda s: pairs(s).reduceByKeyAndWindow(add, sub, WINDOW),
        loop_sliding,
    ),
    "reduceByKeyAndWindow, none": (
        lambda s: pairs(s).reduceByKeyAndWindow(add, None, WINDOW),
        loop_sliding,
    ),
    "countByValueAndWindow": (
        lambda s: s.flatMap(str.split).countByValueAndWindow(WINDOW, 1),
        loop_sliding,
    ),
    "mapWithState": (lambda s: pairs(s).mapWithState(count_on), loop_emitting),
    "leftOuterJoin, static": (look_up, loop_lookup),
    "join, two streams": (lambda s: pairs(s).join(pairs(s).reduceByKey(add)), loop_join),
    "groupByKey": (lambda s: pairs(s).groupByKey(), loop_grouping),
    "reduceByKey, then sortBy": (
        lambda s: pairs(s).reduceByKey(add).transform(lambda rdd: rdd.sortBy(itemgetter(1))),
        loop_sorting,
    ),
}
