"""What search must know of each language beyond its stemmer.

Stop words say nothing about a subject: they are function words, greetings and acknowledgements.
"""

_ANY_LANGUAGE = "ok okay hmm hm haha lol wow oh ah"

# By Snowball stemmer. These lists also serve to tell the languages apart.
_LISTS = {
    "english": """
        a about above after again against all also although always am an and another any anybody anyone
        anything are aren around as at be because been before being below between both but by can cannot
        could couldn d did didn do does doesn doing don done down during each either else even ever every
        everything few for from get gets getting got had hadn has hasn have haven having he her here hers
        herself him himself his how however i if in into is isn it its itself just let ll m many me might
        mine more most much must my myself neither no nor not nothing now of off on once only onto or other
        our ours ourselves out over re really s same shall she should shouldn since so some someone something
        still such t than that the their theirs them themselves then there these they thing things this those
        though through to too under until up upon us ve very was wasn we were weren what whatever when where
        whether which while who whom whose why will with within without would wouldn yet you your yours
        yourself
        ahead alright appreciate awesome bye cheers continue cool earlier fine go good goodbye great hello hey
        hi know lot mention mentioned nice nope perfect please recall remember remind right said say see
        sorry sounds sure tell thank thanks thx told welcome well yeah yep yes""",
    "german": """
        aber alle alles als also am an auch auf aus bei bin bis bist da dann das dass dein deine dem den denn
        der des dich die dies diese dieser dieses dir doch du ein eine einem einen einer eines er es etwas
        euch für geht habe haben hast hat hatte hier ich ihm ihn ihr ihre im in ist kann kannst kein keine man
        mein meine meinem meinen meiner mich mir mit nach nicht noch nur ob oder schon sehr sein seine sich
        sie sind so über um und uns unser unsere vom von vor wann war waren warum was welche welcher welches
        wenn wer werden wie wir wird wo wurde zu zum zur
        bitte dank danke genau gern gerne gut guten hallo ja klar nein schön super tschüss vielen weiter""",
    "french": """
        à a ai au aux avait avec avez avons c ça ce cela ces cet cette chez combien comme comment d dans de
        des donc du elle elles en es est et étaient était être eu il ils j je l la le les leur leurs lui m ma
        mais me mes moi mon n ne nos notre nous on ont ou où par pas plus pour pourquoi qu quand que quel
        quelle quelles quels qui quoi s sa se ses si son sont suis sur t ta te tes toi ton tous tout très tu
        un une va vos votre vous y
        accord beaucoup bien bonjour bonsoir merci non oui parfait plaît revoir rien salut""",
    "spanish": """
        a al algo como con cuál cuáles cuando cuánto cuántos de del donde el ella ellos en era eres es esa
        ese eso esta están estás este esto estoy fue ha han has hay he la las le les lo los más me mi mis muy
        ni nos nuestra nuestro o para pero por porque que quién se ser sin sobre son soy su sus tal también
        te tengo tiene todo tu tus un una unas unos usted y ya yo
        cómo cuándo dónde él está mí qué tú
        adiós bien buenas bueno buenos claro favor gracias hola muchas nada no perfecto sí vale""",
    "portuguese": """
        a ao aos as até com como da das de dela dele do dos e ela ele eles em era essa esse esta este estou
        eu foi há isso isto já mais mas me meu meus minha minhas muito na nas no nos nossa nosso o onde os ou
        para pela pelo por porque quais qual quando quanto que quem são se sem ser seu sobre sou sua também
        tem tenho tudo um uma você é está quê
        bem boa bom certo favor nada não obrigada obrigado oi olá sim tchau""",
    "italian": """
        a abbiamo ad al alla anche che chi ci come con cos cosa da dal dei del dell della delle di dove e era
        gli ha hai hanno ho i il in io l la le lei lo loro lui ma mi mia mie miei mio molto ne nel nella noi
        non o per perché più qual quale quali quando quanto quella quello questa questo se sei si sono su sua
        sul suo ti tu tua tuo tutto un una uno voi è
        bene buongiorno certo ciao favore grazie mille no perfetto prego va""",
    "dutch": """
        aan al als ben bij daar dan dat de deze die dit door een en er haar had heb hebben heeft het hier hij
        hoe hun ik in is je jij jouw kan maar me met mij mijn naar niet nog of om ons onze ook op over te tot
        u uit van veel voor waar waarom wanneer was wat we wel welke wie wij wordt ze zij zijn zo
        alsjeblieft bedankt dank doei goed graag hallo hoi ja nee prima""",
    "swedish": """
        är att av de dem den det din du där eller en ett från för ha hade han har hon hur här i inte jag kan
        med men mig min mina mitt mycket ni när och om på sig sin ska som så till vad var varför vem vi vilken
        vilket
        bra hej ja nej okej tack""",
    "danish": """
        af at blev de dem den der det dig din du eller en er et for fra han har havde hun hvad hvem hvilken
        hvor hvordan hvorfor hvornår i ikke jeg kan med meget men mig min mine mit noget og om på sig skal som
        så til var vi
        farvel godt hej ja mange nej tak""",
    "norwegian": """
        at av ble de deg dem den der det din du eller en er et for fra hadde han har hun hva hvem hvilken hvor
        hvordan hvorfor i ikke jeg kan med meg men min mine mitt mye noe når og om på seg skal som så til var
        vi
        bra hei ja nei takk tusen""",
    "finnish": """
        ei että he hän ja jo joka jos kanssa kuin kuka kun me mikä miksi milloin minulla minun minä missä
        miten mitä mutta myös ne niin nyt olen oli olla on ovat se sen sinun sinä tai te tuo tämä
        hei hyvä joo kiitos kyllä moi paljon selvä""",
    "polish": """
        a ale bardzo być był była było co czy dla dlaczego do gdzie i ile ja jak jaka jaki jakie jest jestem
        już kiedy kto która który ma mam mi mnie moja moje mojego mojej mój na nie o od on ona po przez są się
        ta tak te ten to ty w we z za że
        cześć dobrze dziękuję dzięki proszę""",
    "czech": """
        a ale byl byla bylo co do i já jak jaká jaké jaký je jsem jsi jsou k kde kdo kdy který má mám mi moje
        můj na o od on ona po pro proč s se si ta tak ten to ty u v ve z za že
        ahoj ano děkuji díky dobře ne prosím""",
    "hungarian": """
        a az azt csak de egy én és ez ezt hogy hogyan hol is ki már meg még melyik mi miért mikor mit nagyon
        nem ő te vagy van volt
        igen jó kérem köszi köszönöm rendben szia""",
    "romanian": """
        a acest această ai al am are asta au că când care ce cine cu cum dar de din ea el este eu foarte fost
        în la mai mea meu nu o pe pentru să sau se și sunt tu un unde
        bine bună da mersi mulțumesc salut""",
    "turkish": """
        ama ben benim bir biz bu çok da daha de gibi hangi için ile kaç ki kim mı mi mu nasıl ne neden nedir
        nerede o sen şu var ve veya yok
        ederim evet hayır lütfen merhaba tamam teşekkür teşekkürler""",
    "greek": """
        αλλά από αυτά αυτή αυτό για γιατί δεν εγώ είμαι είναι ένα ένας εσύ έχει έχω η ήταν θα και με μια μου
        να ο οι ότι ποια ποιο ποιος πολύ πότε που πώς σας σε σου στη στην στο τα τη την της τι το τον του των
        γεια εντάξει ευχαριστώ ναι όχι παρακαλώ""",
    "russian": """
        а без бы был была были было в вам вас во вот все вы где для до его её если есть ещё же за и из или их
        к как какая какие какой когда кто ли меня мне моего моей мои мой моя мы на нас не но о об он она они
        от очень по почему с сколько так там тебя то ты у уже что это этот я
        большое да здравствуйте ладно нет пожалуйста пока понятно привет спасибо хорошо""",
}

STOP_WORDS = {language: f"{words} {_ANY_LANGUAGE}".split() for language, words in _LISTS.items()}

# Chinese and Japanese have no spaces, so these are cut out wherever they occur.
_UNSPACED = """
    的 了 吗 嗎 呢 吧 啊 呀 嗯 哦 是 我 你 您 他 她 它 们 們 这 這 那 哪 谁 誰 很 也
    就 在 有 和 叫 个 個 请 請 什么 什麼 为什么 為什麼 怎么 怎麼 怎么样 怎麼樣 如何 多少 哪里
    哪裡 这里 這裡 那里 那裡 时候 時候 一个 一個 一下 可以 没有 沒有 不是 还是 還是 但是 因为
    因為 所以 如果 已经 已經 之前 关于 關於 告诉 告訴 记得 記得 知道 请问 請問 你好 您好 好的
    好吧 很好 谢谢 謝謝 多谢 多謝 感谢 感謝 非常 再见 再見 明白 收到 继续 繼續 不客气 不客氣
    の は が を に で と も か へ ね よ から まで より など けど について という って
    です でした でしょう ます ました ません ましょう ない なかった だった します しました して
    した する ている ています ていました いる います ある あります ありました ください こと もの
    これ それ あれ どれ この その あの どの ここ そこ どこ いつ だれ なに なん なぜ どう
    どんな そう 何 私 僕 あなた はい いいえ うん ありがとう ございます ございました どうも
    こんにちは こんばんは おはよう さようなら すみません わかりました 分かりました なるほど 了解
    お願い よろしく 教えて 覚えて どういたしまして"""

UNSPACED_STOP_WORDS = _UNSPACED.split()

# English asks "what did I buy?" about "I bought", and no stemmer joins the two.
_IRREGULAR = """
    become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought catch/caught
    child/children choose/chose/chosen come/came draw/drew/drawn drink/drank/drunk drive/drove/driven
    eat/ate/eaten fall/fell/fallen feed/fed feel/felt fight/fought find/found fly/flew/flown foot/feet
    forget/forgot/forgotten freeze/froze/frozen give/gave/given grow/grew/grown hear/heard hide/hid/hidden
    hold/held keep/kept lead/led learn/learnt lend/lent lose/lost make/made man/men mean/meant meet/met
    mouse/mice pay/paid person/people ride/rode/ridden run/ran sell/sold send/sent shoot/shot
    sing/sang/sung sit/sat sleep/slept speak/spoke/spoken spend/spent stand/stood steal/stole/stolen
    swim/swam take/took/taken teach/taught think/thought throw/threw/thrown tooth/teeth
    understand/understood wake/woke wear/wore/worn wife/wives woman/women write/wrote/written"""

BASE_FORMS = {form: forms.partition("/")[0] for forms in _IRREGULAR.split() for form in forms.split("/")}
