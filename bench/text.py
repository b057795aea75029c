"""Varied text for conversations, made from Python's standard library."""

import re
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from random import Random
from zlib import crc32

Message = dict[str, str]

QUESTION_TOKENS = 30
REPLY_TOKENS = 100

_TOKEN = re.compile(r"\s*(?:\w{1,9}|[^\w\s]{1,3})", re.ASCII)
_CHINESE_WORDS = """
的 了 是 我 你 在 我们 可以 这个 没有 需要 一个 如果 因为 所以 但是 已经 应该 问题 时间 今天 明天 订单 客户
系统 数据 服务 价格 发票 地址 会议 项目 计划 报告 文件 账户 密码 支付 退款 快递 产品 质量 合同 预算 团队
经理 北京 上海 旅行 酒店 机票 天气 医生 学校 孩子 朋友 周末 晚饭 电影 音乐 检查 确认 修改 取消 发送 收到
安排 讨论 决定 建议 帮助 了解 选择 完成 开始 继续 提高 减少 比较 重要 方便 简单 复杂 安全 及时 详细 最近
"""


def tokens(language: str, count: int, random: Random) -> list[str]:
    """Pieces of about one token each."""
    pieces: list[str] = []
    while len(pieces) < count:
        pieces += random.choice(_passages(language))
    return [pieces[0].lstrip(), *pieces[1:count]]


def prose(language: str, count: int, random: Random) -> str:
    return "".join(tokens(language, count, random))


def turn(question: str, reply: str) -> list[Message]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]


def history(turns: int, random: Random, language: str = "english") -> list[Message]:
    return [
        message
        for _ in range(turns)
        for message in turn(prose(language, QUESTION_TOKENS, random), prose(language, REPLY_TOKENS, random))
    ]


def fingerprint(messages: Iterable[Message]) -> str:
    """The mock begins each reply with its prompt's, so a client can tell what the provider was sent."""
    value = 0
    for message in messages:
        value = crc32(f"{message['role']}:{message['content']}".encode(), value)
    return f"#{value:08x}"


@cache
def _passages(language: str) -> list[list[str]]:
    if language == "chinese":
        random, words = Random(0), _CHINESE_WORDS.split()
        zipf = [1 / (rank + 4) for rank in range(len(words))]
        return [
            [*random.choices(words, zipf, k=random.randint(4, 14)), random.choice("，，。？")]
            for _ in range(3000)
        ]
    sources = [
        path.read_text("utf-8") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    ]
    if language == "code":
        passages = ["\n\n" + block for source in sources[::8] for block in source.split("\n\n")]
    else:  # The sentences in its comments and docstrings.
        flat = " ".join(" ".join(sources).replace("#", "").split())
        passages = sorted(set(re.findall(r" [A-Z][a-z]+(?: [A-Za-z][a-z'-]*,?){4,40}\.(?= )", flat)))
    return [_TOKEN.findall(passage) for passage in passages]
