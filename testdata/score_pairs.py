"""score_pairs.py MODEL PAIRS OUTPUT writes the scores that TRL's trainer gives the two sides of each pair, as JSON.

It imports the example's train.py, whose folder must be on PYTHONPATH.
"""

import json
import sys
from pathlib import Path

import torch
from train import new_trainer
from trl import RewardConfig

model, pairs, output = sys.argv[1:]
trainer = new_trainer(model, pairs, RewardConfig(model, use_cpu=True, bf16=False, report_to="none"))
trainer.model.eval()
with torch.no_grad():
    scores = [trainer.model(**trainer.data_collator([pair])).logits[:, 0].tolist() for pair in trainer.train_dataset]
Path(output).write_text(json.dumps(scores))
