"""Scores a running server on GSM8K, through OpenAI's chat route.

    rollcast serve --model HuggingFaceTB/SmolLM2-135M-Instruct &
    python examples/gsm8k.py test.jsonl --problems 100

The file is the test split of openai/grade-school-math: a "question" and an "answer" on each line.
"""

from __future__ import annotations

import argparse
import json
import re
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path


def last_number(text: str) -> Decimal | None:
    numbers = re.findall(r"(?:(?<![\d)])-)?\d+(?:,\d{3})*(?:\.\d+)?", text)
    return Decimal(numbers[-1].replace(",", "")) if numbers else None


def read_problems(path: Path) -> list[tuple[str, Decimal]]:
    problems = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            question, result = record["question"], last_number(record["answer"])
        except (ValueError, KeyError, TypeError):
            result = None
        if result is None:
            raise SystemExit(f"{path}:{number}: expected a question, and an answer with a number")
        problems.append((question, result))
    return problems


def ask(question: str, seed: int, options: argparse.Namespace) -> str:
    body = {
        "messages": [{"role": "user", "content": f"{question}\nEnd with the final number."}],
        "max_tokens": options.max_tokens,
        "temperature": options.temperature,
        "top_p": options.top_p,
        "seed": seed,
    }
    url = f"{options.url}/v1/chat/completions"
    try:
        with urllib.request.urlopen(url, json.dumps(body).encode(), 3600) as response:
            return str(json.load(response)["choices"][0]["message"]["content"])
    except urllib.error.HTTPError as error:
        raise SystemExit(f"{url}: {error.read().decode()}") from None
    except OSError as error:
        raise SystemExit(f"{url}: {error}") from None


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the problems, a JSON object a line")
    parser.add_argument("--url", default="http://127.0.0.1:30000", help="of the server")
    parser.add_argument("--problems", type=int, help="only the first so many")
    parser.add_argument("--max-tokens", type=int, default=256, help="in an answer")
    parser.add_argument("--temperature", type=float, default=0.7, help="of sampling")
    parser.add_argument("--top-p", type=float, default=0.9, help="of sampling")
    parser.add_argument("--seed", type=int, default=0, help="of sampling")
    parser.add_argument("--answers", type=Path, help="where to write them, a JSON string a line")
    options = parser.parse_args()
    try:
        problems = read_problems(options.data)[: options.problems]
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"{options.data}: {error}") from None
    if not problems:
        raise SystemExit(f"{options.data} has no problems")

    def answer(index: int) -> str:
        return ask(problems[index][0], options.seed + index, options)

    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(answer, range(len(problems))))
    if options.answers:
        options.answers.write_text("".join(json.dumps(text) + "\n" for text in answers))
    right = sum(last_number(a) == result for a, (_, result) in zip(answers, problems, strict=True))
    print(f"{right} of {len(problems)} right ({right / len(problems):.1%})")


if __name__ == "__main__":
    main()
