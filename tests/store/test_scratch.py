from intarsia_store.scratch import scratch_folder


def test_the_scratch_folder_of_a_dead_process_is_reclaimed_and_a_live_ones_is_not(home):
    with scratch_folder(home) as live:
        dead = live.with_name("dead")
        dead.mkdir()
        (dead / "weights").touch()
        with scratch_folder(home):
            assert (live.exists(), dead.exists()) == (True, False)
    assert list(live.parent.iterdir()) == []
