"""The counts that are kept over a run's entries agree with the entries."""

import random
from collections import Counter

from google.protobuf.wrappers_pb2 import StringValue

from tt_persist._kinds.base.entries import AllEntries, Entries


def label_of(entry):
    return entry.value


def test_counts_follow_changes_commits_and_roll_backs():
    chance, all_entries = random.Random(1), AllEntries()
    counted, other = Entries(all_entries, "a", StringValue), Entries(all_entries, "b", StringValue)
    for step in range(2000):
        entries, key = chance.choice([counted, other]), chance.randrange(20)
        label = chance.choice(["", "x", "y"])
        match chance.randrange(6):
            case 0 | 1:
                entries.put(key, StringValue(value=label))
            case 2:
                entries.remove(key)
            case 3 if key in entries:
                entries.edit(key).value = label
            case 4:
                all_entries.seal()
            case 5:
                all_entries.discard_changes()
        if step > 100 and chance.random() < 0.2:
            expected = Counter(entry.value for _, entry in counted.items())
            assert dict(counted.count_by(label_of)) == dict(expected)
            assert all_entries.saved_count == sum(map(len, all_entries.saved.values()))
