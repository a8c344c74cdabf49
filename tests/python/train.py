"""A Keras script that knows nothing of tfgpu."""

import numpy
import tensorflow as tf

model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
model.compile(optimizer="sgd", loss="mse")
model.fit(numpy.ones((8, 2), "float32"), numpy.ones((8, 1), "float32"), verbose=0)
