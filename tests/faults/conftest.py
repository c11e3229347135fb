import pytest

pytest.register_assert_rewrite("tests.faults.harness", "tests.faults.jobs")


@pytest.fixture(scope="session")
def jobs(tmp_path_factory):
    from tests.faults.jobs import Jobs

    return Jobs(tmp_path_factory.mktemp("faults"))


@pytest.fixture
def job(jobs, request):
    """The job that the test's parameter names, with its clean result made and its output folder reset."""
    job = jobs[request.param]
    job.clean  # noqa: B018
    job.reset()
    return job
