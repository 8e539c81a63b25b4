"""A pipeline in DALI's older class form, feeding a TensorFlow graph. Only the imports are new.

They were:

    import nvidia.dali.plugin.tf as dali_tf
    from nvidia.dali import ops, types
    from nvidia.dali.pipeline import DataNode, Pipeline
"""

from pathlib import Path

import tensorflow as tf

import octavo.data.plugin.tf as dali_tf
from octavo.data import ops, types
from octavo.data.pipeline import DataNode, Pipeline

FASHION = Path(__file__).parents[1] / "fashion"


class ClothesPipeline(Pipeline):
    def __init__(self, folder: Path, batch_size: int) -> None:
        super().__init__(batch_size, num_threads=2, device_id=0, seed=12)
        self.read = ops.FileReader(file_root=str(folder), random_shuffle=True)
        self.decode = ops.ImageDecoder(device="cpu", output_type=types.GRAY)
        self.resize = ops.Resize(resize_shorter=14)
        self.coin = ops.CoinFlip(probability=0.5)
        self.normalize = ops.CropMirrorNormalize(
            output_dtype=types.FLOAT, output_layout=types.NHWC, mean=[73.0], std=[90.0]
        )

    def define_graph(self) -> list[DataNode]:
        files, labels = self.read(name="Reader")
        images = self.resize(self.decode(files))
        return [self.normalize(images, mirror=self.coin()), labels]


def main() -> float:
    daliop = dali_tf.DALIIterator()
    weights = tf.Variable(tf.zeros((14 * 14, 10)))

    def logits_and_labels(pipeline: Pipeline) -> tuple[tf.Tensor, tf.Tensor]:
        size = pipeline.batch_size
        images, labels = daliop(
            pipeline=pipeline, shapes=[(size, 14, 14, 1), (size,)], dtypes=[tf.float32, tf.int64]
        )
        return tf.reshape(images, (size, -1)) @ weights, labels

    def train(pipeline: Pipeline) -> None:
        with tf.GradientTape() as tape:
            logits, labels = logits_and_labels(pipeline)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        weights.assign_sub(0.1 * tape.gradient(loss, weights))

    training = ClothesPipeline(FASHION / "calibration", 20)
    step = tf.function(lambda: train(training))
    for _ in range(100):
        step()
    logits, labels = logits_and_labels(ClothesPipeline(FASHION / "evaluation", 200))
    return float(tf.reduce_mean(tf.cast(tf.argmax(logits, 1) == labels, tf.float32)))


if __name__ == "__main__":
    print(f"accuracy: {main():.0%}")
