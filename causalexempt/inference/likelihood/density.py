# SHIM
from causalexempt.inference.likelihood.log_density import LikelihoodTerm as DensityTerm
from causalexempt.inference.likelihood.log_density import PosteriorDensity as Density
