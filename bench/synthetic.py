"""Agent histories of any size, for the speed benchmarks: JSON records, code, logs and Chinese speech."""

import json
import random

from contextkeel.profiles.counting import count

WORDS = [
    "account",
    "buffer",
    "cache",
    "client",
    "config",
    "cursor",
    "handler",
    "index",
    "layout",
    "parser",
    "queue",
    "record",
    "request",
    "schema",
    "token",
]
CHINESE = [
    "订单",
    "退款",
    "库存",
    "发货",
    "地址",
    "颜色",
    "尺码",
    "客服",
    "查询",
    "确认",
    "已经",
    "需要",
    "可以",
    "我们",
    "您的",
    "请问",
    "明天",
    "北京",
    "上海",
    "支付",
]


def _records(draw):
    rows = [
        {
            "order_id": f"W{draw.randrange(10**7):07}",
            "status": draw.choice(["pending", "shipped", "cancelled"]),
            "price": round(draw.uniform(5, 900), 2),
            "item": " ".join(draw.choices(WORDS, k=3)),
        }
        for _ in range(draw.randint(2, 25))
    ]
    return json.dumps({"count": len(rows), "orders": rows})


def _code(draw):
    lines = []
    for _ in range(draw.randint(2, 20)):
        a, b, c = draw.sample(WORDS, 3)
        lines += [
            f"def {a}_{b}(self, {c}):",
            f'    """Return the {b} of this {a}."""',
            f"    return self.{a}.get_{b}({c})",
            "",
        ]
    return "\n".join(lines)


def _log(draw):
    return "\n".join(
        f"2027-01-02 10:{draw.randrange(60):02}:{draw.randrange(60):02} INFO "
        f"{draw.choice(WORDS)} took {draw.randrange(999)} ms"
        for _ in range(draw.randint(3, 40))
    )


def history(tokens, seed=0):
    draw, size = random.Random(seed), 0
    messages = [
        {"role": "system", "content": "You are a careful agent."},
        {"role": "user", "content": f"Do task {seed}."},
    ]
    while size < tokens:
        if draw.random() < 0.1:
            new = [
                {"role": role, "content": "".join(draw.choices(CHINESE, k=25)) + "。"} for role in ("assistant", "user")
            ]
        else:
            make, call_id = draw.choice([_records, _code, _log]), f"call_{len(messages)}"
            arguments = json.dumps({"path": f"src/{draw.choice(WORDS)}/{draw.randrange(999)}.py"})
            call = {"id": call_id, "type": "function", "function": {"name": make.__name__[1:], "arguments": arguments}}
            new = [
                {"role": "assistant", "content": " ".join(draw.choices(WORDS, k=20)), "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call_id, "content": make(draw)},
            ]
        messages += new
        size += sum(count(message["content"]) + 10 for message in new)
    return messages
