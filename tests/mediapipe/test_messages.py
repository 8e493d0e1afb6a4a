"""The protocol buffers that the solutions output."""

import copy
import pickle

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict

import lookonce.mediapipe as mp
from lookonce.mediapipe.messages import NormalizedLandmarkList, make_landmark_list


@pytest.fixture
def hands_result(two_hands_rgb):
    with mp.solutions.hands.Hands(static_image_mode=True) as model:
        return model.process(two_hands_rgb)


def test_handedness_converts_to_dict(hands_result):
    (classification,) = MessageToDict(hands_result.multi_handedness[0])["classification"]
    assert classification.keys() == {"index", "score", "label"}


def test_result_supports_pickle_and_deepcopy(hands_result):
    hand = hands_result.multi_hand_landmarks[0]
    assert pickle.loads(pickle.dumps(hands_result)).multi_hand_landmarks[0] == hand
    assert copy.deepcopy(hand) == hand


def test_landmarks_are_mutable_messages(hands_result):
    hand = hands_result.multi_hand_landmarks[0]
    wrist = hand.landmark[mp.solutions.hands.HandLandmark.WRIST]
    wrist.x = 0.25
    assert str(hand).startswith("landmark {\n  x: 0.25\n")
    assert not wrist.HasField("visibility")


@pytest.mark.parametrize("shape", [(0, 3), (239, 4), (478, 5)])
def test_make_landmark_list_equals_adding_each_landmark(shape):
    values = np.random.default_rng(0).normal(size=shape)
    expected = NormalizedLandmarkList()
    for row in values:
        expected.landmark.add(**dict(zip(("x", "y", "z", "visibility", "presence"), row, strict=False)))
    assert make_landmark_list(values) == expected
