from ramet.events.subscribers import SubscriberList
from ramet.events.types import Delta, Notice

EVENT = Notice(text="event")
DELTA = Delta("/root", "text", "delta")


def test_subscriber_receives_events_and_deltas_until_it_unsubscribes():
    subscribers = SubscriberList()
    received = []
    unsubscribe = subscribers.subscribe(received.append, received.append)
    assert subscribers.has_delta_subscribers
    for _ in range(2):
        subscribers.publish_event(EVENT)
        subscribers.publish_delta(DELTA)
        unsubscribe()
    assert received == [EVENT, DELTA]
    assert not subscribers.has_delta_subscribers


def test_failing_callback_is_removed_without_affecting_others(caplog):
    subscribers = SubscriberList()
    received = []
    subscribers.subscribe(lambda event: 1 / 0)
    subscribers.subscribe(received.append)
    subscribers.publish_event(EVENT)
    subscribers.publish_event(EVENT)
    assert received == [EVENT, EVENT]
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


def test_callback_can_subscribe_during_publication():
    subscribers = SubscriberList()
    received = []
    subscribers.subscribe(lambda event: subscribers.subscribe(received.append))
    subscribers.publish_event(EVENT)
    assert received == []
    subscribers.publish_event(EVENT)
    assert received == [EVENT]
