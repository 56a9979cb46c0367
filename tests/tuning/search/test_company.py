from autotune.tuning.lab import Lab


def test_a_process_on_the_gpu_is_counted(gpu):
    with Lab(gpu, timeout=60) as lab:
        lab.measure_peaks()
        assert gpu.other_processes() >= 1
