from tests.support.transformers_reference import assert_masks_match, import_reference_libraries, load_reference_network


def test_sam_matches_transformers(load_model):
    _, transformers = import_reference_libraries()
    model = load_model("sam-vit-b")
    assert_masks_match(model, load_reference_network(transformers.SamModel, "sam-vit-b"))
