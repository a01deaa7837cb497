# SHIM
from causalexempt.inference.draws.record import summarise as summarise
