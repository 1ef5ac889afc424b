import pytest
from numpy.testing import assert_allclose

import covey
from covey.browse.view_spec import ViewSpec


@pytest.mark.parametrize("representation", ["embeddings", "hybrid"])
def test_views_use_the_representation_of_their_run(path, model, new_documents, representation):
    covey.add_embeddings(path, model=model)
    run = covey.cluster(path, k=4, representation=representation)
    covey.ingest(new_documents, path, append=True)
    session = covey.ScatterGather(path)
    assert_allclose(session.compute_cosines(run), run.cosines, atol=1e-5)
    assert session.get_view(ViewSpec(run=run.name)).gather([0, 1], k=2).run.vector_spec == run.vector_spec
    covey.add_embeddings(path, model=model)
    updated_run = covey.update(path, run.name, name="updated")
    assert_allclose(session.compute_cosines(updated_run), updated_run.cosines, atol=1e-5)
