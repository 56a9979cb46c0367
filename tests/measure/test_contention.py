from autotune.measure.evaluator import Evaluator


def test_a_process_on_the_gpu_is_counted(gpu):
    with Evaluator(gpu, timeout=60) as evaluator:
        evaluator.measure_peaks()
        assert gpu.other_processes() >= 1
