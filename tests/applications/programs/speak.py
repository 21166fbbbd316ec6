"""piper speaks two sentences, without the noise that would make each run different."""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TEXT = "The quick brown fox jumps over the lazy dog. Then it rests."

voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json")))
first, second = voice.synthesize(TEXT, SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0))
np.savez(sys.argv[1], first=first.audio_float_array, second=second.audio_float_array, rate=first.sample_rate)
