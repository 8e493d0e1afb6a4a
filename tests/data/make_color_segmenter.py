"""Write colour_segmenter.tflite: a 1x1 convolution with three classes, and metadata from MediaPipe's own writer.

Run it where mediapipe==0.10.21 is installed.
"""

from pathlib import Path

import flatbuffers
import numpy as np
from mediapipe.tasks.metadata import schema_py_generated as schema
from mediapipe.tasks.python.metadata.metadata_writers import image_segmenter, metadata_writer

OUTPUT_PATH = Path(__file__).with_name("colour_segmenter.tflite")
LABELS = ["plain", "red", "blue"]
#: (classes, RGB)
WEIGHTS = np.float32([[0, 0, 0], [9, -9, 0], [0, -9, 9]])
BIAS = np.float32([1, -0.5, 0.5])
IMAGE_SHAPE = [1, 48, 64, 3]

# `BuiltinOperator.CONV_2D` and `BuiltinOptions.Conv2DOptions` in TensorFlow Lite's schema.
CONV_2D_CODE = 3
CONV_2D_OPTIONS_TYPE = 1


def create_table(table_class, **fields):
    """The classes of MediaPipe's generated schema take no constructor arguments."""
    table = table_class()
    vars(table).update(fields)
    return table


def build_network():
    tensors = [
        create_table(schema.TensorT, name="picture", shape=IMAGE_SHAPE, buffer=0),
        create_table(schema.TensorT, name="weights", shape=[3, 1, 1, 3], buffer=1),
        create_table(schema.TensorT, name="bias", shape=[3], buffer=2),
        create_table(schema.TensorT, name="scores", shape=IMAGE_SHAPE, buffer=0),
    ]
    convolution = create_table(
        schema.OperatorT,
        inputs=[0, 1, 2],
        outputs=[3],
        builtinOptionsType=CONV_2D_OPTIONS_TYPE,
        builtinOptions=create_table(schema.Conv2DOptionsT, strideW=1, strideH=1),
    )
    parameter_buffers = [create_table(schema.BufferT, data=array.ravel().view(np.uint8)) for array in (WEIGHTS, BIAS)]
    operator_code = create_table(schema.OperatorCodeT, deprecatedBuiltinCode=CONV_2D_CODE, builtinCode=CONV_2D_CODE)
    model = create_table(
        schema.ModelT,
        version=3,
        operatorCodes=[operator_code],
        subgraphs=[create_table(schema.SubGraphT, tensors=tensors, inputs=[0], outputs=[3], operators=[convolution])],
        buffers=[schema.BufferT(), *parameter_buffers],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return builder.Output()


def main():
    labels = metadata_writer.Labels().add(LABELS)
    mean = [127.5]
    std = [127.5]
    writer = image_segmenter.MetadataWriter.create(
        build_network(), mean, std, labels, image_segmenter.Activation.SOFTMAX
    )
    content, _ = writer.populate()
    OUTPUT_PATH.write_bytes(content)


if __name__ == "__main__":
    main()
