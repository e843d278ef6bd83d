"""Signal processing."""

from pullback.scipy.signal.convolutions import convolve, convolve2d, correlate, correlate2d, fftconvolve
from pullback.scipy.signal.spectra import csd, istft, stft, welch
from pullback.scipy.signal.trends import detrend
