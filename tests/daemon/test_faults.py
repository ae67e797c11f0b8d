from benchmarks.faults import FAULTS, run


def test_no_fault_loses_a_message_or_refuses_one_for_good():
    report = run(messages=120, seed=1, rounds=1, seconds_each=0.4)
    assert len(report.faults) == len(FAULTS)
    assert report.accepted == 240
    assert report.retries
    assert report.is_sound, report
