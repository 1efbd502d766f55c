# The words around a finding, for `repsnet findings suggest`. No finding is named here.
# Each list is one string, with commas between its phrases. See `Role` in cues.py.
# `head` is the end of a noun phrase at which its noun stands. `same` maps a character to
# another that means the same in a term. `phrase` places a finding's side, and `capitals` says that
# nouns have them.

english:
  head: last
  question: "Is there {}?"
  denies_next: >-
    no, not, without, no evidence of, no evidence for, without evidence of, no sign of, no signs of,
    negative for, free of, clear of, absence of, neither, nor
  denies_previous: >-
    absent, not seen, not identified, not present, not visualized, not visualised, not noted,
    not detected, not found, not demonstrated, not evident, ruled out, has resolved
  hedges_next: >-
    possible, possibly, probable, probably, likely, suspected, questionable, may, might, could,
    suspicious for, concerning for, worrisome for, suggestive of, suggesting, suggests, presumed,
    cannot exclude, cannot rule out
  hedges_previous: >-
    cannot be excluded, cannot be ruled out, not excluded, is possible, is suspected, is likely
  not_cues: >-
    without contrast, without iv contrast, without intravenous contrast, without gadolinium,
    without fat, with and without, no change, no significant change, no interval change, not only
  ends_scope: but, however, although, though, except, apart from, aside from
  compares: >-
    unchanged, stable, again, interval, previously, persistent, no longer, compared to,
    compared with, comparison, improved, worsened, prior, previous
  presents: >-
    there is, there are, show, shows, showing, showed, demonstrate, demonstrates, demonstrating,
    demonstrated, reveal, reveals, revealing, revealed, depicts, confirms, consistent with,
    compatible with, evidence of, indicative of, representing, represents, represent, due to,
    secondary to, causing, resulting in, area of, areas of, focus of, foci of, amount of, presence of
  presented: seen, noted, identified, present, found, evident, observed, detected, appreciated
  introduces: a, an, with, associated, resultant, surrounding
  left: left, left sided, leftward
  right: right, right sided, rightward
  bilateral: bilateral, bilaterally, both
  degree: >-
    small, tiny, large, massive, mild, moderate, severe, minimal, marked, extensive, subtle, slight,
    multiple, several, numerous, few, scattered, diffuse, focal, significant, definite, obvious,
    some, two, three, mildly, moderately, severely, markedly, slightly, trace
  deviates: >-
    increased, decreased, reduced, enlarged, thickened, dilated, elevated, widened, narrowed,
    restricted, irregular
  normal: >-
    normal, normally, unremarkable, clear, intact, patent, preserved, within normal limits, regular
  places: >-
    in, within, of, at, on, to, into, from, through, along, around, near, over, under, between,
    above, below, involving, involves, overlying, adjacent to, throughout, across, by, after,
    about, removed with, treated with, performed with, obtained with
  links: and, or, versus, vs
  articles: the, this, these, that, those, its, their, his, her, any, other, same
  verbs: >-
    is, are, was, were, be, been, has, have, had, appears, appear, remains, remain, measuring,
    measures, arising, arises, extending, extends, located, centered, which
  fillers: >-
    also, as, as well, for, it, there, otherwise, very, more, most, less, than, grossly, can, note,
    well, specifically, only, all, when, if, where, here, cm, mm, contrast enhanced
  technique: >-
    image, imaging, scan, study, exam, examination, view, film, radiograph, sequence, section, slice,
    window, phase, contrast, gadolinium, ct, mr, mri, t1, t2, flair, weighted, axial, coronal,
    sagittal, saturation, suppression, administration, reconstruction, arrow, patient, history, xxxx
  vague: >-
    finding, appearance, abnormality, abnormal, change, area, region, focus, evidence, size, level,
    aspect, process, disease, structure, pattern, component, portion, acute, chronic, signal,
    density, intensity, attenuation, limit, diagnosis, loss, extension, involvement, type

german:
  head: last
  question: "Befund: {}?"
  phrase: "{} {{side}}"
  capitals: true
  not_cues: ohne kontrastmittel, keine änderung, keine befundänderung
  denies_next: >-
    kein, keine, keinen, keinem, keiner, ohne, nicht, weder, kein nachweis, ohne nachweis,
    kein hinweis auf, keine hinweise auf, kein anhalt für, ohne anhalt für, keine zeichen
  denies_previous: >-
    nicht nachweisbar, nicht abgrenzbar, nicht erkennbar, nicht sichtbar, ausgeschlossen
  hedges_next: >-
    verdacht auf, fraglich, fragliche, fraglicher, fragliches, möglicherweise, mögliche, möglicher,
    am ehesten, wahrscheinlich, vermutlich, verdächtig auf
  hedges_previous: nicht auszuschließen, nicht ausgeschlossen, nicht sicher auszuschließen, möglich
  ends_scope: aber, jedoch, allerdings, sondern, außer
  compares: >-
    unverändert, unveränderte, unveränderter, im vergleich, voruntersuchung, voraufnahme, progredient,
    regredient, rückläufig, weiterhin, vorbekannt, vorbekannte, vorbekannter
  presents: >-
    zeigt sich, zeigen sich, findet sich, finden sich, besteht, bestehen, nachweis, hinweis auf,
    zeichen, vereinbar mit, im sinne, passend zu, zeigt
  presented: nachweisbar, abgrenzbar, erkennbar, sichtbar
  introduces: ein, eine, einen, einem, einer, eines, mit, bei
  left: links, linke, linken, linker, linkes, linksseitig, linksseitige, linksseitiger
  right: rechts, rechte, rechten, rechter, rechtes, rechtsseitig, rechtsseitige, rechtsseitiger
  bilateral: beidseits, beidseitig, beidseitige, beidseitiger, beiderseits, bds, bilateral
  degree: >-
    klein, kleine, kleiner, kleines, kleinen, groß, große, großer, großes, großen, gering, geringe,
    geringer, geringes, leichte, leichter, leichtes, mäßige, mäßiger, deutliche, deutlicher,
    deutliches, ausgeprägte, ausgeprägter, ausgeprägtes, multiple, mehrere, einzelne, diskrete
  deviates: >-
    vergrößert, vergrößerte, vergrößertes, verbreitert, verdickt, erweitert, vermehrt, vermehrte,
    vermindert, verminderte, verkleinert
  normal: >-
    normal, normale, normaler, normales, normal groß, unauffällig, unauffällige, unauffälliger,
    regelrecht, regelrechte, regelrechter, frei, intakt, altersentsprechend
  places: in, im, am, an, auf, über, unter, des, zum, zur, nach, vom, aus, neben, zwischen
  links: und, oder, sowie, noch, bzw
  articles: der, die, das, den, dem, von
  verbs: ist, sind, war, wird, werden, liegt, erscheint
  fillers: es, sich, auch, sonst, ca, etwa, für, zu, als, vor, cm, mm
  technique: aufnahme, untersuchung, kontrastmittel, ct, mrt, röntgen, patient, patientin
  vague: befund, veränderung, auffälligkeit, bereich, größe

french:
  head: first
  question: "Y a-t-il : {} ?"
  phrase: "{} {{side}}"
  denies_next: pas de, absence de, sans, aucun, aucune, ni, pas de signe de, pas d, absence d
  denies_previous: absent, absente, non visible, non retrouvé, non retrouvée, exclu, exclue
  hedges_next: possible, probable, suspicion de, suspicion d, évoquant, doute sur, évocateur de
  hedges_previous: non exclu, non exclue, à confirmer
  ends_scope: mais, cependant, toutefois, hormis, sauf
  compares: stable, inchangé, inchangée, par rapport, précédent, comparativement, persistance
  presents: il existe, il y a, présence de, présence d, on note, on retrouve, montre, compatible avec
  presented: visible, visibles, retrouvé, retrouvée
  introduces: un, une, avec
  left: gauche, gauches, à gauche
  right: droit, droite, droits, droites, à droite
  bilateral: bilatéral, bilatérale, bilatéraux, bilatérales
  degree: petit, petite, volumineux, volumineuse, minime, discret, discrète, modéré, modérée, multiples
  deviates: augmenté, augmentée, diminué, diminuée, épaissi, épaissie, dilaté, dilatée, élargi
  normal: normal, normale, normaux, normales, sans particularité, libre, libres
  places: dans, du, de, d, des, au, aux, à, sur, sous, en, au niveau
  links: et, ou
  articles: le, la, les, l, ce, cette
  verbs: est, sont, mesurant, qui
  fillers: il, on, ne, n, se, par, pour, cm, mm
  technique: examen, cliché, injection, contraste, scanner, irm, patient
  vague: anomalie, aspect, signe, image, taille

spanish:
  head: first
  question: "¿Hay {}?"
  phrase: "{} {{side}}"
  denies_next: >-
    no, sin, ni, no hay, no se observa, no se observan, no se identifica, no se identifican,
    ausencia de, sin evidencia de, sin signos de
  denies_previous: ausente, ausentes, descartado, descartada
  hedges_next: posible, probable, sospecha de, sugestivo de, sugestiva de, dudoso, no se descarta
  hedges_previous: a descartar, no descartable
  ends_scope: pero, aunque, sin embargo, salvo, excepto
  compares: estable, sin cambios, previo, previa, respecto a, persiste
  presents: >-
    se observa, se observan, se identifica, se identifican, se aprecia, hay, presenta, muestra,
    presencia de, signos de, compatible con
  presented: visible, presente
  introduces: un, una, con
  left: izquierdo, izquierda, izquierdos, izquierdas
  right: derecho, derecha, derechos, derechas
  bilateral: bilateral, bilaterales, ambos, ambas
  degree: pequeño, pequeña, gran, grande, leve, mínimo, moderado, moderada, severo, múltiples
  deviates: aumentado, aumentada, disminuido, disminuida, engrosado, engrosada, dilatado, dilatada
  normal: normal, normales, sin alteraciones, conservado, conservada, libres
  places: en, de, del, a, al, sobre, entre, a nivel
  links: y, e, o, u
  articles: el, la, los, las, este, esta
  verbs: es, son, está, están, mide, que
  fillers: se, por, para, cm, mm
  technique: estudio, imagen, contraste, radiografía, tc, rm, paciente
  vague: hallazgo, alteración, aspecto, tamaño

portuguese:
  head: first
  question: "Há {}?"
  phrase: "{} {{side}}"
  denies_next: não, sem, nem, não há, não se observa, ausência de, sem sinais de, sem evidência de
  denies_previous: ausente, ausentes, não visualizado, não visualizada
  hedges_next: possível, provável, suspeita de, sugestivo de, sugestiva de, podendo
  hedges_previous: a esclarecer, não excluído
  ends_scope: mas, porém, embora, exceto
  compares: estável, inalterado, inalterada, exame anterior, prévio, em relação
  presents: observa se, observam se, nota se, há, apresenta, presença de, sinais de, compatível com
  presented: visível, presente
  introduces: um, uma, com
  left: esquerdo, esquerda, à esquerda
  right: direito, direita, à direita
  bilateral: bilateral, bilaterais, bilateralmente, ambos
  degree: pequeno, pequena, grande, leve, discreto, discreta, moderado, acentuado, múltiplos
  deviates: aumentado, aumentada, reduzido, reduzida, espessado, espessada, dilatado, dilatada
  normal: normal, normais, sem alterações, preservado, preservada, livres
  places: em, no, na, nos, nas, de, do, da, dos, das, ao, à
  links: e, ou
  articles: o, a, os, as
  verbs: é, são, está, medindo, que
  fillers: se, por, para, cm, mm
  technique: exame, imagem, contraste, radiografia, tc, rm, paciente
  vague: achado, alteração, aspecto, dimensões

italian:
  head: first
  question: "Reperto: {}?"
  phrase: "{} {{side}}"
  denies_next: non, senza, né, assenza di, nessun, nessuna, non segni di, non si osserva, non si osservano
  denies_previous: assente, assenti, escluso, esclusa, non visibile
  hedges_next: possibile, probabile, sospetto, sospetta, verosimile, dubbio, non si esclude
  hedges_previous: non escludibile, da escludere
  ends_scope: ma, tuttavia, però, eccetto
  compares: invariato, invariata, stabile, precedente, rispetto a, persiste
  presents: si osserva, si osservano, si rileva, si apprezza, presenza di, segni di, compatibile con
  presented: visibile, presente, apprezzabile
  introduces: un, uno, una, con
  left: sinistro, sinistra, a sinistra
  right: destro, destra, a destra
  bilateral: bilaterale, bilaterali, bilateralmente
  degree: piccolo, piccola, grande, lieve, minimo, modesto, modesta, marcato, multipli, multiple
  deviates: aumentato, aumentata, ridotto, ridotta, ispessito, ispessita, dilatato, ingrandito
  normal: normale, normali, nella norma, nei limiti, regolare, regolari, liberi
  places: in, nel, nella, di, del, della, dei, delle, a, al, alla, da, su
  links: e, ed, o
  articles: il, lo, la, l, i, gli, le
  verbs: è, sono, appare, che
  fillers: si, per, cm, mm
  technique: esame, immagine, contrasto, tc, rm, paziente
  vague: reperto, alterazione, aspetto, dimensioni

dutch:
  head: last
  question: "Is er sprake van {}?"
  phrase: "{} {{side}}"
  denies_next: geen, zonder, niet, noch, geen aanwijzingen voor, geen tekenen van
  denies_previous: afwezig, uitgesloten, niet zichtbaar, niet aantoonbaar
  hedges_next: mogelijk, mogelijke, waarschijnlijk, verdacht voor, verdenking op, suspect voor
  hedges_previous: niet uitgesloten, niet uit te sluiten
  ends_scope: maar, echter, behalve, wel
  compares: ongewijzigd, onveranderd, stabiel, vergeleken met, ten opzichte van
  presents: er is, er zijn, toont, beeld van, tekenen van, passend bij, sprake van
  presented: zichtbaar, aanwezig, aantoonbaar
  introduces: een, met
  left: links, linker, linkszijdig
  right: rechts, rechter, rechtszijdig
  bilateral: beiderzijds, bilateraal, bilaterale
  degree: klein, kleine, groot, grote, gering, geringe, lichte, matige, forse, multipele, enkele
  deviates: vergroot, vergrote, verdikt, verwijd, verbreed, toegenomen, verminderd
  normal: normaal, normale, geen afwijkingen, intact, helder, heldere
  places: in, van, op, aan, bij, ter hoogte van
  links: en, of
  articles: de, het, deze
  verbs: is, zijn, wordt, die
  fillers: er, ook, voor, verder, cm, mm
  technique: onderzoek, opname, contrast, ct, mri, patiënt
  vague: afwijking, bevinding, aspect, beeld

chinese:
  head: last
  question: "是否有{}？"
  same: {欠: 不, 样: 状, 楚: 晰, 整: 则}
  denies_next: 未见, 未探及, 未发现, 未显示, 未闻及, 未及, 无, 没有, 不伴
  denies_previous: 未显示, 阴性, 已消失
  not_cues: 无回声, 无强化, 无信号, 无名, 一致, 一侧, 均一, 左右
  hedges_next: 考虑, 可疑, 疑似, 似见, 似可见, 不除外, 不排除, 倾向
  hedges_previous: 可能, 可能性大, 待排, 待除外
  ends_scope: ，, 但, 但是, 另, 余
  compares: 较前, 同前, 与前, 对比, 复查, 前片
  presents: 可见, 见, 可探及, 探及, 显示, 发现, 提示, 伴, 伴有, 呈, 符合
  introduces: 有
  left: 左侧, 左, 左叶
  right: 右侧, 右, 右叶
  bilateral: 双侧, 双, 两侧, 双叶
  degree: >-
    一, 一个, 一枚, 两个, 数个, 数枚, 多个, 多枚, 多发, 单发, 散在, 少许, 少量, 中量, 大量, 轻度, 中度, 重度,
    明显, 明确, 弥漫性, 局部, 稍, 略
  deviates: >-
    增大, 增粗, 增厚, 增多, 增强, 增宽, 增高, 减低, 减少, 减小, 缩小, 扩张, 肿大, 丰富, 饱满, 模糊, 毛糙, 术后,
    不均匀, 欠均匀, 不均, 不清晰, 欠清晰, 不清楚, 欠清楚, 不清, 欠清, 不规则, 欠规则, 不规整, 欠规整, 不光滑, 欠光滑
  normal: 正常, 如常, 尚可, 均匀, 清晰, 清楚, 规则, 规整, 光滑, 通畅, 居中, 对称
  places: 于, 位于, 在
  links: 及, 和, 与, 或, 并
  articles: 其, 该, 上述
  verbs: 示, 为, 为主, 是, 约
  fillers: 的, 以, 均, 尚, 可, 另于, 大者
  technique: 扫查, 扫描, 平扫, 检查, 厚, 宽, 长径, 患者, 图像, cdfi
  vague: 异常, 改变, 结构, 信号, 回声, 密度, 影, 大小, 形态, 区

japanese:
  head: last
  question: "{}はありますか？"
  denies_previous: >-
    なし, ない, なく, 認めない, 認めません, 認めず, 認められない, 認められません, 見られない, みられない,
    ありません, 指摘できない, 指摘できません
  hedges_previous: 疑い, 疑う, 疑います, 疑われる, 疑われます, 可能性, 否定できない, 否定できません
  ends_scope: しかし, ただし
  compares: 前回, 著変なし, 変化なし, 不変
  presented: 認める, 認めます, 認め, 認められる, 認められます, あり, あります, 見られる, みられる, 伴う
  left: 左, 左側
  right: 右, 右側
  bilateral: 両側, 両
  degree: 軽度, 中等度, 高度, 少量, 多量, 多発, 多数, 明らかな, 有意な
  deviates: 拡大, 腫大, 肥厚, 拡張, 低下, 上昇, 不整
  normal: 正常, 正常範囲, 清明, 保たれ
  links: や, と, および, 及び, または
  fillers: は, が, を, も, の, に, で, です, ます, して, いる, います
  technique: 検査, 撮影, 造影, 画像, 患者
  vague: 異常, 所見, 異常所見, 変化
