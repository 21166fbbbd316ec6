"""silero-vad finds what speak.py said, between silences, with each of its three ONNX models."""

import sys

import numpy as np
import torch
from silero_vad import get_speech_timestamps, load_silero_vad

RATE = 16000

spoken = np.load(sys.argv[2])
pause = np.zeros(spoken["rate"])
sound = np.concatenate([pause, spoken["first"], pause, spoken["second"], pause])
places = np.arange(0, len(sound), spoken["rate"] / RATE)
audio = torch.from_numpy(np.interp(places, np.arange(len(sound)), sound).astype(np.float32))

models = [load_silero_vad(onnx=True, opset_version=opset) for opset in (15, 16)]
spans = [(x["start"], x["end"]) for x in get_speech_timestamps(audio, models[1])]
chances = [model.audio_forward(audio, RATE)[0].numpy() for model in models]
chances.append(load_silero_vad(sequence=True).audio_forward(audio.numpy(), RATE))
np.savez(sys.argv[1], spans=spans, chances=chances)
