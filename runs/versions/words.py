"""The words that tell a fact about one run from a rule for all of them."""

import re

BLANK = "…"
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese put no space between words


def any_of(words: str) -> str:
    """A pattern for any one of these whole words. Within one, `_` stands for a space."""
    alternatives = sorted(words.replace("_", r"\s").split(), key=len, reverse=True)
    return rf"\b(?:{'|'.join(alternatives)})\b"


def pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


PERSON = any_of("""customer user client caller guest patient member passenger employee student visitor shopper buyer
    subscriber traveller traveler tenant requester sender person""")

TIER = any_of("""gold silver bronze platinum diamond premium basic standard regular free pro plus enterprise business
    starter trial vip""")

RULE = pattern(
    any_of("""must never always should shall cannot can (?-i:may)(?!_\\d) don't do_not only if unless when whenever
        up_to at_most at_least more_than less_than
        (?-i:max|min|M(?:ax|in)(?=_[a-z\\d$])) maximum minimum limits? cap threshold allowed entitled rules? polic(?:y|ies)
        instructions? guidelines? requires? required format examples? schema default escalate escalation respond reply answer
        nie niemals immer nur muss wenn jamais toujours doit nunca siempre sempre debe nooit altijd
        никогда всегда только если""")
    + "|必须|不得|不要|如果|必ず|ください|場合"
)

# What a label, a tag's key or an XML element ends in when its value is about one run.
PER_RUN_LABEL = pattern(
    "(?:"
    + "|".join([
        PERSON,
        any_of("""name username firstname lastname surname id uuid e-?mail phone address city country region location
            zip postcode timezone time_zone locale tier plan level segment membership subscription status balance points
            date time datetime timestamp today now day weekday since age birthday dob account order ticket session
            conversation case booking reservation number reference company organi[sz]ation workspace channel device
            browser ip cwd
            directory branch cart holder owner (?:ship|shipping|deliver)_to logged_in_as currency
            kunde kundin kundenname stadt ort datum uhrzeit stufe tarif nom ville heure niveau cliente usuario nombre nome
            ciudad cidade città fecha hora nivel klant naam stad клиент пользователь имя город дата время уровень тариф
            고객 고객명 이름 도시 등급 날짜 العميل الاسم المدينة التاريخ"""),
        "客户|客戶|用户|姓名|城市|等级|日期|时间|顧客|お客様|名前|氏名|名|都市|ランク|日付|日時",
    ])
    + ")$"
)  # fmt: skip

# A label that is about the agent, or sets a term for every run, whatever it ends in.
FIXED_LABEL = pattern(
    any_of(
        """your agent assistant bot our support contact response (?:delivery|shipping)(?!_(?:to|address|city))
        processing opening closing reading detail reasoning"""
    )
)

# What introduces a block of facts, and a block of text that was fetched for one run, whatever that text says.
CONTEXT = pattern(
    f"{PERSON}|"
    + any_of(
        "context profile account session orders? cart state metadata env environment ticket kontext contexte contexto"
    )
)
FETCHED = pattern(any_of("memory memories documents? retrieved search_results? history passages? transcript"))

# Words that no name holds, so one ends where they begin.
COMMON = any_of("""a an the this that these those my our your their his her its all any each every some other another no not
    and or but so to of in on at by for from with about as who whose which whom is are was has have had be been it them
    him you me us we they he she today now here there please very just still also again currently right
    customers? users? clients? people someone anyone everyone others members? guests? patients? students? employees?
    developers? engineers? teams? staff agents? travell?ers shoppers callers visitors businesses companies
    answer find write build solve debug manage plan create make get resolve
    der die das dem ein eine einem einer und aus mit bei kunden le la les un une des et de du avec clientes una y con
    en um uma com het een uit met из и с в по клиентам пользователям""")

MONTH = any_of("""jan(?:uary)? feb(?:ruary)? mar(?:ch)? apr(?:il)? may june? july? aug(?:ust)? sep(?:t|tember)? oct(?:ober)?
    nov(?:ember)? dec(?:ember)? januar februar märz mai juni juli oktober dezember janvier février mars avril juin juillet
    août septembre octobre novembre décembre enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre
    diciembre января февраля марта апреля мая июня июля августа сентября октября ноября декабря""")

WEEKDAY = any_of("""(?:mon|tues|wednes|thurs|fri|satur|sun)day mon tue wed thu fri sat sun montag dienstag mittwoch donnerstag
    freitag samstag sonntag lundi mardi mercredi jeudi vendredi samedi dimanche lunes martes miércoles jueves viernes sábado
    domingo понедельник вторник среда четверг пятница суббота воскресенье""")

PRESENT = pattern(
    any_of(
        "today now current currently local_time time_is date_is it_is it's heute aujourd'hui hoy hoje oggi vandaag сегодня сейчас"
    )
    + "|今天|现在|当前|今日|本日|現在|오늘"
)
