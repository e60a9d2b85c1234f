"""The standard jobs: inputs and right answers. Peers import this too, so it needs no package."""

import hashlib
import itertools
import json
import random
import sys
from collections import Counter
from pathlib import Path

FILES = 10
LINES = {"wordcount": 1_000_000, "ads": 2_000_000, "keyed": 3_000_000}
TIMED_LINES = {"tumbling": 1_000_000, "sessions": 1_000_000}
WINDOW, GAP, LATENESS = 60, 30, 10
CAMPAIGN_OF_AD = {f"ad-{ad:013}": ad % 100 for ad in range(1000)}


def _wordcount(rng, count, totals):
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = {}
    while len(words) < 50_000:
        words["".join(rng.choices(letters, k=rng.randint(3, 9)))] = None
    vocabulary = list(words)
    zipf = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    for _ in range(count):
        line = rng.choices(vocabulary, cum_weights=zipf, k=10)
        totals.update(line)
        yield " ".join(line)


def _ads(rng, count, totals):
    ads = list(CAMPAIGN_OF_AD)
    for index in range(count):
        event = {
            "user_id": f"{rng.getrandbits(48):012x}",
            "page_id": f"{rng.getrandbits(32):08x}",
            "ad_id": rng.choice(ads),
            "ad_type": rng.choice(["banner", "modal", "search", "mail", "mobile"]),
            "event_type": rng.choice(["view", "click", "purchase"]),
            "event_time": 1_700_000_000_000 + index // 2,
            "ip_address": f"192.0.2.{rng.randrange(256)}",
        }
        if event["event_type"] == "view":
            totals[CAMPAIGN_OF_AD[event["ad_id"]], event["event_time"] // 10_000] += 1
        yield json.dumps(event)


def _keyed(rng, count, totals):
    for _ in range(count):
        user, amount = f"user{rng.randrange(count // 3)}", rng.randint(1, 1000)
        totals[user] += amount
        yield f"{user},{amount}"


def _visits(rng, count):
    """A thousand a second, up to LATENESS out of order, by users who come and go."""
    for index in range(count):
        user = index // 20 + int(rng.expovariate(1 / 5000))
        yield f"user{user}", 1_700_000_000_000 + index - rng.randrange(LATENESS * 1000)


def _tumbling(rng, count, totals):
    for user, millisecond in _visits(rng, count):
        totals[user, millisecond // 1000 // WINDOW * WINDOW * 1000] += 1
        yield f"{user},{millisecond / 1000}"


def _sessions(rng, count, totals):
    visits, last = list(_visits(rng, count)), {}
    for user, millisecond in sorted(visits):
        start, previous = last.get(user, (None, 0))
        last[user] = start if millisecond - previous <= GAP * 1000 else millisecond, millisecond
        totals[user, last[user][0]] += 1
    return (f"{user},{millisecond / 1000}" for user, millisecond in visits)


def generate(job, line_count, directory):
    """Write the job's files, and return the digest of the right totals."""
    totals = Counter()
    make = globals()[f"_{job}"]
    lines = make(random.Random(job), line_count, totals)
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(FILES):
        part = itertools.islice(lines, line_count // FILES)
        (directory / f"{index}.txt").write_text("".join(f"{line}\n" for line in part))
    return digest(totals.items())


def digest(totals):
    """A key of several parts may be a tuple, or the parts joined by colons."""
    rows = (
        f"{':'.join(map(str, key)) if isinstance(key, tuple) else key}={total}"
        for key, total in totals
    )
    return hashlib.sha256("\n".join(sorted(rows)).encode()).hexdigest()


def task():
    """What a contestant is asked: the job, its files, and a variant of the contestant's choice."""
    job, directory, variant = sys.argv[1:]
    return job, sorted(Path(directory).iterdir()), variant


def report(seconds, totals):
    # Not `ru_maxrss`, which begins at the size of the parent process.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    print(
        "\n" + json.dumps({"seconds": seconds, "MiB": peak, "digest": digest(totals)}), flush=True
    )
