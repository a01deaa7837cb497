# SHIM
from causalexempt.errors import as_texts as as_texts
from causalexempt.errors import option as option
from causalexempt.tables.columns import FrameSpelling as FrameSpelling
from causalexempt.tables.columns import Spelling as Spelling
from causalexempt.tables.source import Layout as Layout
