from types import SimpleNamespace

from autotune import Device, Plan, Signature, Tensor
from autotune.measure import timing
from autotune.measure.buffers import RotatingBuffers
from autotune.measure.timing import interleave, interleave_leaders, operand_sets, steady_timer
from autotune.search.trial import Timing

H100 = Device("H100", "sm_90", 132, 90, 227 << 10, 50 << 20)


def test_one_outlier_moves_neither_the_time_nor_the_spread():
    assert Timing.of([10, 11, 12, 13, 500]) == Timing(12, 1)


def test_operands_rotate_through_several_times_the_l2():
    assert operand_sets(H100, 600 << 20) == 1
    assert operand_sets(H100, 32 << 20) == 7


def test_a_replay_is_made_of_whole_rotations_unless_a_call_is_very_slow():
    assert steady_timer(lambda calls: calls, sets=7, call_us=100) == 21
    assert steady_timer(lambda calls: calls, sets=7, call_us=50_000) == 1


def test_interleaving_cancels_a_drift():
    clock = iter(range(100, 1000))

    def drifting(samples):
        return [next(clock) for _ in range(samples)]

    first, second = interleave([drifting, drifting], rounds=4, samples=1)
    assert first.time_us == second.time_us


def test_only_those_near_the_lead_run_the_whole_final():
    taken = dict.fromkeys((10.0, 10.1, 11.0), 0)

    def timer(time_us):
        def sample(count):
            taken[time_us] += count
            return [time_us] * count

        return sample

    assert interleave_leaders([timer(time_us) for time_us in taken]) == [
        Timing(us, 0) for us in taken
    ]
    assert list(taken.values()) == [12, 12, 3]


def test_throttled_samples_are_taken_again_unless_the_card_never_recovers(monkeypatch):
    monkeypatch.setattr(timing, "_PAUSES", (0, 0))
    taken = []

    def timer(count):
        taken.append(count)
        return [len(taken)] * count

    assert timing.Unthrottled(lambda: len(taken) < 2)(timer)(3) == [2, 2, 2]
    always_hot = timing.Unthrottled(lambda: True)(timer)
    assert [always_hot(1), always_hot(1)] == [[5], [6]]


def test_a_warm_timing_has_one_copy_of_each_operand(backend):
    signature = Signature(dict.fromkeys("xy", Tensor((8,), "int8")), {"y": Tensor((8,), "int8")})
    inputs = {name: backend.allocate(8) for name in "xy"}

    def addresses(warm):
        seen = set()
        runner = SimpleNamespace(launch=lambda values, stream: seen.update(values.values()))
        call = RotatingBuffers(backend, signature, inputs, warm).caller(runner, Plan([]))
        for index in range(10):
            call(index)
        return len(seen)

    assert (addresses(warm=True), addresses(warm=False)) == (2, 20)
