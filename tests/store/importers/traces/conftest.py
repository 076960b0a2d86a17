import pytest
from spanning import saved

from runback.store import import_files


@pytest.fixture(params=["file", "serve"])
def bring(request, store, web):
    """Brings OTLP exports into the store, in each of the two ways, and gives its runs by name."""

    def bring(*exports):
        if request.param == "file":
            assert import_files(saved(*exports)).problems == []
        else:
            for export in exports:
                path = "/v1/logs" if "resourceLogs" in export else "/v1/traces"
                assert web().post(path, json=export).json() == {}
        return {run.name: run for run in store.load_all()}

    return bring
