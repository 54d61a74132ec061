from webhook.model.backoff import next_delay


def test_the_delay_starts_at_the_first_and_doubles_up_to_the_longest():
    delays = [0]
    for _ in range(5):
        delays.append(next_delay(delays[-1], 1, 5))
    assert delays[1:] == [1, 2, 4, 5, 5]


def test_a_short_delay_from_another_cause_is_raised_to_the_first():
    assert next_delay(1, 30, 3600) == 30
