"""How unlike Chinese a text is. The right encoding gives common characters, and a wrong one gives rare ones."""

import functools

import numpy as np

from gpt2zh.corpus.characters import characters_between, common_hanzi

# The most frequent hanzi of a mix of simplified, traditional and classical text.
_FREQUENT = (
    "一七万三上下不与专且世业东两並个中为主举久么义之乐九也书了争事二于云五亚些亞交亦产京亲人什今仍从他仙代令以们"
    "件任众会传似但位低住体何作你佳使來例供依便保信修個們倒候值做傳像儿元先光克入內全兩八公六兰共关兵其具内再写军"
    "决况准几凤出分列刘则创初別利别到制則前剧力功加务动動務包化北区區十千半华单南卡即却历原去县参參又及双反发取受"
    "变口古句只叫可台史号司吃各合同名后向吗君听呀告员呢周命和品員哥哪唐商啊問喜器四回因园国图國園圖團土在地场坐型"
    "城域基堂報場塞境士声处备复外多夜大天太夫失头奉奖奧女她好如始威子字存孙学學它安完宗官定宝实客宣宫宮家容寄密寒"
    "實对导寿将將對導小少尔尚就尼尽局层居届展属屬山岁岛岸島川州工己已巴市布师帝带師帶常干平年并幾广应府度庭廣建开"
    "式引张張強归当形影往很後得從復微德心必志念怎思性总息情想愁意慶應成我或战戰房所手才打执承把护报拉括拿持指据接"
    "提擊操據支收改放政故教数數文断斯新斷方於施族无日旧早时明易星春是時晚曰曲更書曾最會月有服望朝期木未本机权李条"
    "来東松构林果查标树校样根格條梦業極楼樂樓模樹機權次欢欲歌歐正此步武歲歷歸死殺母每比民气氣水求汉江決沒沙没河治"
    "法波注洛洲活派流海深清港游湖湾源溫满滿演漢濟灣火点為烟無然煙照爭爱爲父爾片版物特猶獨玉王环现現球理甚生產用由"
    "电男画界留略畫當登發白百的皇监盡目直相省看真眼着知石码确示社神离秋种科称移程種稱積空立站章笑第等算管節築米类"
    "系紀約紅納終組結絕給統經維網線縣總繼红约级纪线组细经结给统绿编罗罢置羅美群義老者而职联聖聞聯聲聽能臨自至臺與"
    "興舉舊舟船色节花若英草莫获華萬落葉著蒙蘇蘭處虽行術衛衣表被裡製西要見規視觀见观规视觉角解言計記設許詩話該認語"
    "說誰論議變讓计认议记许论设证诗话该语说请读谁调象資質賽责资赛走起越足路身車軍較輕轉车转轻较辑边达过运近还这进"
    "远连送选逐這通造連進遊運過道達遠選還邊那邦部都鄉鄭配酒醉里重野量金铁银错長长門開間關门问间队阳阿际陆院除陸陽"
    "隊随際隨难集雙離難雨雪雲電需青非面韓音響領頭題類项须领题風风飛飞食餘首香馬马體高魚鱼鳥麼黃黄點黨龍龙"
)
_PUNCTUATION = "，。、；：？！“”‘’「」『』（）《》【】…—·\u3000"
# Prose takes 10 to 12 bits a character. Korean read as GB18030, the nearest miss, takes 13.5.
_MOST_BITS = 13.0
# What about 30 characters of prose save.
_STRETCH_BITS = 50


def bits(text: str) -> np.ndarray:
    """For each character, roughly -log2 of how often Chinese text has it."""
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    return _table()[np.minimum(codes, 0xFFFF)]


def is_chinese(text: str) -> bool:
    """Whether what `text` has beyond ASCII is common enough to be no accident."""
    each = _bits_beyond_ascii(text)
    # Verse has rarer characters, and commas that Korean and Japanese lack.
    most = _MOST_BITS + 1.5 * (30 * text.count("，") > each.size)
    return bool(each.size and each.mean() < most)


def has_chinese(text: str) -> bool:
    """Whether some stretch of it is clearly prose. The rest may be damaged, or in another encoding."""
    evidence = np.cumsum(np.append(0, _MOST_BITS - 0.5 - _bits_beyond_ascii(text)))
    return is_chinese(text) or (evidence - np.minimum.accumulate(evidence)).max() >= _STRETCH_BITS


def is_text(text: str) -> bool:
    return bool(text and bits(text).mean() < _MOST_BITS)


def _bits_beyond_ascii(text: str) -> np.ndarray:
    each = bits(text)
    return each[each > _table()[ord("a")]]


@functools.cache
def _table() -> np.ndarray:
    """Each character's bits. A later row overrides an earlier one."""
    table = np.full(0x10000, 26.0)
    for characters, cost in [
        # The rarer hanzi of GB2312 and Big5, then GB2312's symbols and other scripts.
        (characters_between("gb2312", 0xD8A1, 0xF7FE) + characters_between("big5", 0xC940, 0xF9D5), 19),
        (characters_between("gb2312", 0xA1A1, 0xA9FE), 17),
        (common_hanzi(), 14.2),
        # Sogou's news writes all of ASCII in full width.
        ("".join(map(chr, range(ord("！"), ord("～") + 1))), 12.5),
        (_FREQUENT, 10),
        (_PUNCTUATION, 8),
        ("\t\n\r" + "".join(map(chr, range(32, 127))), 7),
    ]:
        table[list(map(ord, characters))] = cost
    return table
