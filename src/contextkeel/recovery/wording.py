"""The codes and phrases that name each cause. Every gap is bounded, so matching is linear."""

import re

from contextkeel.recovery.stated_sizes import OUTPUT_CAP


def _any_of(*phrases: str) -> re.Pattern[str]:
    """In a phrase, a space also stands for `_`, `-` or nothing, and `~` for a few words within one field."""
    return re.compile("|".join(phrases).replace(" ", "[ _-]?").replace("~", "[^|]{0,70}?"))


_NO_MINIMUM = r"(?<!must\sbe\s)(?<!should\sbe\s)"
_TOO_MUCH = (
    r"(?:too (?:long|large|big|many|high)|exceed|overflow|\b(?:above|over|beyond) the\b"
    rf"|{_NO_MINIMUM}(?:longer|greater|larger|more) than(?!_equal| \|))"
)
_TOO_MUCH_ZH = r"(?:[超过過太][长長]|超[限过過出え]|[过太]多|大于)"
_LENGTH = r"(?:model(?: max)?|seq|sequence|prompt|input) len"

OVERFLOW = _any_of(
    rf"context (?:length|window|size|limit)~(?:{_TOO_MUCH}|is only|full|reached|not enough)",
    rf"(?:{_TOO_MUCH}|maximum|max|beyond|fit)~(?:context(?!=|\smanager)|token limit|{_LENGTH})",
    r"(?:prompt|input|messages?|conversation|history|session|query|text|characters)(?![a-z])"
    r"~(?:too (?:long|large|big)|longer than)",
    r"out of context|tokens in (?:the )?(?:request|prompt)~more than|model max length|prompt: expected max length",
    r"max tokens of \d+ exceeded",
    r"(?:prompt|input|message|total)s? (?:content |text )?(?:tokens?|length)"
    rf"~(?:{_TOO_MUCH}|must|should be|out of range)",
    rf"(?:tokens?|prompt)~{_TOO_MUCH}~(?:max|limit|allowed)",
    r"too many (?:input |prompt |total )?tokens|tokens (?:too long|limit reached)|token limit~exceed|max size: \d+ tok",
    r"(?:prompt|input) too long|context overflow|reduce the length|max length of|n_ctx|range of (?:input|prompt)",
    r"(?:less|fewer) than \d+ tokens|(?:input|prompt) token count|(?:input|prompt)~tokens?~(?:up to|at most) \d",
    r"\bover\b~token limit|context (?:length|window|size) (?:is|of) \d|max tokens must be at least 1, got\s-",
    r"(?:reduce|shorten)~(?:input|prompt|messages)|(?:input|prompt|messages?)~exceed~(?:length|tokens)",
    rf"(?:上下文|[输輸]入|入力|提示词?|消息|对话|文本|内容|prompt|tokens?)~{_TOO_MUCH_ZH}",
    r"(?:超过|超出)~(?:上下文|长度|tokens?)|最大上下文|(?:缩短|精简|减少)~(?:输入|消息|对话|上下文)",
)
COUNTS_TOKENS = _any_of(rf"token|context|{_LENGTH}|current length|n_ctx|上下文|输入.{{0,3}}长度")
NAMES_OUTPUT_CAP = _any_of(OUTPUT_CAP.replace("[_ ]?", " "), r"maximum tokens you requested|output tokens?|输出")
AFFORDS_TOKENS = _any_of(r"afford~\d tokens")
NAMES_INPUT = _any_of(
    rf"context|{_LENGTH}|(?<!invalid\s)(?<!malformed\s)\binputs?\b(?! validation)",
    r"prompt|\bmessages\b|tokens in (?:the )?request|上下文|输入",
)
CAP_ALONE = _any_of(r"maximum value for max|(?:must be|is not) less (?:than )?or equal to \d")
ONE_FIELD = _any_of(r"(?:string|array) (?:too long|above max)|budget tokens")
MEASURES_SIZE = _any_of(r"size|length|\b(?:body|payload|message)\b")
_MEDIA = r"(?:image|picture|photo|file|document|attachment|pdf|media|video)"
COUNTS_MEDIA = _any_of(
    rf"(?:too many|too much|number of|count of) (?:[a-z]{{1,12}}\s)?{_MEDIA}(?!s? pages)",
    rf"{_MEDIA}s? (?:count|per (?:request|prompt))|(?<![\w.])\d+\s(?:input\s|total\s)?{_MEDIA}s?\b(?! pages)",
    r"(?:图片|图像|文件|附件)的?[总个张]?数|\d\s?[张个份](?:图|文件|附件)|图片~(?:[过太]多|\d\s?张)",
)
ONE_ATTACHMENT = _any_of(rf"{_MEDIA}|图片|图像|文件|附件")
WHOLE_REQUEST = _any_of(r"(?:request|body|payload|entity|total)(?: size| length| is| too| exceed)|请求体|总大小")
NAMES_IMAGES = _any_of(r"image|picture|photo|media|attachment|图|附件")
COUNTS_MESSAGES = _any_of(
    r"\b(?:messages|input): array too long|(?:too many|number of|(?<![\w.])(?<!\bin\s)\d+) messages|messages? count",
    r"\bmessages\s?[:|]?\s[^|.]{0,60}\b(?:items|elements)\b|(?:消息|messages)\s?的?[总条个]?数(?!据|组)|\d\s?条消息",
)
NO_PLAIN_COUNT = _any_of(r"token|context|model len|上下文|bytes|\d [kmg]i?b\b|pixel|per (?:\d+ )?(?:hour|day)")
TOO_MANY_MESSAGES = _any_of(r"\b(?:messages|input): array too long|too many messages")
OUT_OF_RANGE = _any_of(
    _TOO_MUCH,
    r"above|at most|up to|limited to|capped|less (?:than|or equal)|range|between|<=",
    r"(?:\d|tokens)\s?>\s?\d|maximum (?:value|allowed)|范围|超过|超出|不能大于|小于等于|最大为",
)
TOO_MANY_BYTES = _any_of(
    r"(?:payload|entity|body|content|request)(?: size| length)?(?: is)? too (?:large|big)",
    rf"{_TOO_MUCH}~(?:bytes|\d [km]i?b\b|(?:body|request|payload) size)|(?:body|payload) size~(?:limit|exceed)",
    r"(?:payload|entity|body|request)(?: size)? exceed~size",
    r"too (?:many images|much media)|请求体~(?:过大|太大|超)|请求(?:内容|数据)?[过太]大|图片~[过太]多",
)
RATE = _any_of(
    r"rate limit|too many requests|throttl|\b[tr]p[ms]\b|\bqp[sm]\b|per (?:min|sec)|resource exhausted|concurren",
    r"request limit reached|please wait|slow down|限流|限速|请求数限制|频率|频繁|速率|并发|每分钟",
)
SHORT_PERIOD = _any_of(r"retry in \d|per (?:min|sec)|\b[tr]p[ms]\b|\bqp[sm]\b|#token limit|每分钟")
ALONE_TOO_LARGE = _any_of(r"request too large|single request|request alone|单次请求")
COUNTS_EARLIER_USE = _any_of(r"used|actual|current[:=]|\d/\d")
REFILLS = _any_of(r"rate limit~tokens per day|\btpd\b|try again in \d|per min~per day")
NO_ALLOWANCE = _any_of(
    r"\blimit: 0\b|(?:per|/) (?:day|month)|daily|monthly|weekly|\b[tr]pd\b|total request limit",
    r"has been paused|每日|今日|当日|本月|使用上限",
)
QUOTA = _any_of(
    r"insufficient (?:\w+ )?(?:quota|balance|credit|fund)",
    r"(?:balance|credits?)~(?:too low|insufficient|not enough|exhausted|depleted)",
    r"exceeded your current quota|billing (?:hard limit|not active)|payment required|arrear|overdue|good standing",
    r"(?:out of|more|no|enough|any|purchase) credits(?! (?:were|was|have been)\b)",
    r"key limit exceeded|billing (?:details|period)|out of funds|spend(?:ing)? (?:limit|cap)\b",
    r"(?:unpaid|past) invoice|(?:requires|enable) billing|billing~(?:disabled|not enabled)",
    r"trial~(?:ended|expired)|用量~上限|usage limit|budget~exceeded|quota~(?:exhausted|used up|not enough)",
    r"(?<!allocated\s)quota exceeded(?!\sfor)",
    r"free tier~exhausted|used all available|欠费|充值|(?:余额|额度|配额|套餐|资源包)~(?:不足|用尽|用完|耗尽|到期)",
)
OVERLOADED = _any_of(
    r"overload|\bbusy\b|(?:at|over|no|insufficient) capacity|capacity (?:\w{1,12} )?exceeded",
    r"high (?:demand|traffic|load)|loading model|model is (?:(?:currently )?loading|not ready)",
    r"queue~full|no (?:slot|instance|worker)s?\b|繁忙|过载|负载|拥挤|访问量过大",
)
_TIMEOUT = r"timed? out|deadline (?:exceeded|expired)|超时"
TIMEOUT = _any_of(_TIMEOUT)
TOOK_TOO_LONG = _any_of(r"context (?:deadline|cancel)|(?:took|tak\w+) too long")  # the first are Go's words
FOR_NOW = _any_of(r"temporar|try again|\bretry\b|稍后")
OUTAGE = _any_of(  # of a service that checks requests, which is no verdict on this one
    _TIMEOUT,
    r"(?:auth[a-z]{0,12}|moderation|filter|guardrail|billing) (?:service|server|backend)",
    r"unreachable|(?:鉴权|认证|审核)服务",
)
UNSUPPORTED = _any_of(r"unsupported|not support|不支持")
WRONG_FIELD = _any_of(
    r"(?:unknown|unrecogni[sz]ed)(?: request)? (?:param|argument)|invalid schema for|logit bias|temperature(?!=)",
    r"guardrail identifier",
)
AUTH = _any_of(
    r"(?:invalid|incorrect|missing|expired|wrong|no)\b~(?:api key|access token|credential)|invalid api key",
    r"(?:api key|security token|access token|credentials?)~(?:invalid|not valid|expired|missing|revoked|incorrect)",
    r"authenticat|unauthori[sz]ed|permission (?:denied|error)|access denied|鉴权|认证失败|身份验证|未授权",
    r"no permission|login fail|^invalid token$|(?:organi[sz]ation|account)~(?:disabled|deactivated|banned)",
    r"(?:令牌|密钥|api key)~(?:无效|过期|错误|不正确)|无效的?(?:令牌|密钥|api key)|无权|权限不足",
)
NO_MODEL = _any_of(
    r"model\b(?!.{0,12}(?:support|param))~(?:not found|not exist|not available|is invalid)",
    r"model\b(?!.{0,12}support)~(?:decommissioned|deprecated|retired|no longer)",
    r"model not (?:found|exist|supported|available)|no endpoints found|model id\b~not supported",
    r"(?:unknown|invalid|incorrect|unsupported|no such|not a valid) model(?! param)",
    r"on demand throughput is not supported|model requires more~memory|(?:failed|unable) to load (?:the )?model",
    r"deployment not found|models/~not found|no models? loaded|模型~(?:不存在|已下线)|不支持的模型|无可用渠道",
)
FILTERED = _any_of(
    r"content (?:filter|policy|management|moderation|exists risk)|responsible ai|data inspection|inappropriate",
    r"flagged|moderation|safety (?:system|filter|polic|reason)|(?<!case.)sensitive",
    r"prohibited content|usage polic|high risk",
    r"(?:content|prompt|request|input|output)~(?:violat|blocked by|was blocked|unsafe)",
    r"usage guidelines|safety check|guardrail",
    r"敏感|违[规禁法]|不安全|内容审核|不合规",
)
_CALL = r"(?:tool (?:call|use|result|message|response|output)|function (?:call|response)|role:? tool)"
BAD_HISTORY = _any_of(
    rf"{_CALL}~(?:without|must (?:be followed|be a response|have|follow|come)|not found|corresponding|preced|unique)",
    rf"{_CALL}~(?:not (?:follow|match)|immediately after|之后|紧跟|对应)|expected tool result|duplicate item",
    rf"\bno\b~{_CALL}(?!s? (?:was|were) (?:generated|made|produced))",
    rf"(?:unexpected(?! error| exception)|missing|orphan\w*|unanswered|duplicate|same number of|number of)\b~{_CALL}",
    r"thought signature|reasoning content~(?:missing|must|required)|missing~reasoning content",
    r"signature~thinking|thinking~(?:blocks?~(?:modified|must)|signature|must be passed)|expected thinking",
    r"without its required|items? with id~not found|previous response~not found|encrypted content",
    r"roles? must alternate|alternat\w+~(?:user|role)|unexpected role|expected last role|message order|successive",
    r"system message must|(?:first|last) message must|must (?:start|end|begin) with~user|prefill|no user query",
    r"content blocks must~(?:non empty|non whitespace)|must have (?:non empty|either) content",
    r"content block~(?:blank|empty)|content field~is empty|assistant~trailing whitespace|messages~odd number",
    r"\bend(?:s|ing)? (?:with|on|in) an? (?:model|assistant)\b|role~must not be empty|交替|角色~顺序",
)
SERVER_FAULT = _any_of(r"server error|internal (?:server|error)|api error|bad gateway|unavailable|内部错误|服务异常")
CRASHED = _any_of(r"\bcrashed|process~terminated|model (?:was |is )?unloaded")
CLIENT_FAULT = _any_of(r"invalid|bad request|validation|unsupported|参数")
NAMES_A_CAUSE = _any_of(
    r"unsupported|not support|unknown (?:param|field|arg)|unrecogni|required|must|should|expected|missing|not allowed",
    r"not permitted|cannot|invalid (?:value|type|schema|json|image|url)",
    r"temperature|top [pk]|schema|maximum|不支持|必须",
)
CAUSES = (RATE, QUOTA, AUTH, FILTERED, OVERLOADED, CRASHED, TOO_MANY_BYTES)
STATUS_BY_CODE = (  # for errors inside a 200, which the SDKs list by code
    (re.compile(r"\bbilling.error"), 402),
    (re.compile(r"\bnot.found.error"), 404),
    (re.compile(r"\bmodelstreamerrorexception"), 424),
    (re.compile(r"\bserviceunavailableexception"), 503),
    (re.compile(r"\b(?:bio.policy|\w+.policy.violation)\b"), 451),
    (re.compile(r"data.residency.mismatch|image.(?:file.)?(?:too.small|too.large|parse.error|not.found)"), 415),
    (re.compile(r"empty.image.file|failed.to.download.image"), 415),
)
