"""Classify one image with the exported model. Usage: python run_onnx.py IMAGE"""

import json
import sys

import cv2
import numpy as np
import onnxruntime

model = onnxruntime.InferenceSession("output/clothes.onnx")
classes = json.loads(model.get_modelmeta().custom_metadata_map["classes"])

# What transform_param does in net.prototxt.
image = cv2.resize(cv2.imread(sys.argv[1], cv2.IMREAD_GRAYSCALE), (28, 28))
data = (image.reshape(1, 1, 28, 28).astype(np.float32) - 73) / 91

(prob,) = model.run(["prob"], {"data": data})
print(f"{prob.max():.4f}", classes[prob.argmax()])
