"use strict";
// Text is written in English, which is its key. `t` translates the page's own, and `said` Python's.

const CHINESE = {
  "Overview": "概览", "Graph": "模型图", "Accuracy": "精度", "Time": "耗时", "Memory": "内存",
  "Rewrites": "图改写", "Samples": "样例", "Chip": "芯片", "Recipe": "预设", "File size": "文件大小",
  "Estimated time": "估计耗时", "Estimated memory": "估计内存", "Work on the NPU": "NPU 计算占比",
  "Estimated time on the NPU": "NPU 估计耗时占比", "unknown": "未知",
  "Work in 8 bits": "8 位计算占比", "Lowest SQNR": "最低信噪比", "none": "无", "exact": "无误差",
  "{0} frames a second, on one core": "单核每秒 {0} 帧", "Warnings": "警告", "Methods kept": "采用的方法",
  "Accuracy is simulated and times are estimates. Nothing here was measured on a board.":
    "精度为仿真结果，耗时为估计值，均未在开发板上实测。",
  "Error against float": "相对浮点模型的误差", "Output": "输出", "Part": "部分", "Relative error": "相对误差",
  "SQNR is the signal over the error. 20 dB is an error of 10%, and 40 dB one of 1%.":
    "信噪比即信号与误差之比：20 dB 相当于 10% 的误差，40 dB 相当于 1%。",
  "SQNR so far": "累计信噪比", "SQNR alone": "本层信噪比",
  "SQNR": "信噪比", "Measured on a synthetic input.": "基于合成输入测得。", "Error per layer": "逐层误差",
  "Higher is better. Where the line drops for good, the error enters. Click to see the layer.":
    "越高越好。曲线明显下降之处即误差来源。点击可查看该层。",
  "With all layers before it": "累计误差", "This layer alone": "仅本层误差",
  "The layers with the most error of their own": "自身误差最大的层", "Layer": "层", "Operator": "算子",
  "Type": "类型", "Device": "设备", "Shape": "形状", "Multiply-adds": "乘加次数", "Limited by": "瓶颈",
  "Holds": "包含", "Estimated time per layer": "逐层估计耗时", "Layers, in running order": "层（按执行顺序）",
  "For this kind of model ({0}), the median error of an estimate is {1}.": "对此类模型（{0}），估计的中位误差为 {1}。",
  "This estimate is uncalibrated.": "该估计值未经校准。", "By operator": "按算子统计",
  "Count": "数量", "Share": "占比", "Advice": "建议", "Estimated memory over time": "内存占用随时间变化（估计）",
  "Live tensors": "存活张量", "weights": "权重", "internal": "中间张量", "input": "输入", "output": "输出",
  "host": "CPU", "npu": "NPU", "port": "输入/输出", "Size": "大小", "Rule": "规则", "What it does": "作用",
  "Why": "原因", "Layers": "涉及的层", "To simplify the graph": "简化计算图",
  "Every rewrite is exact.": "所有改写均为等价变换。", "Nothing was rewritten.": "没有改写。",
  "Layers that need attention": "需要注意的层", "Limit": "限制", "Found": "实际", "What Knapper does": "处理方式",
  "What you can do": "建议", "Float": "浮点", "Converted": "转换后", "Index": "位置",
  "A synthetic input": "合成输入", "The largest values of {0}": "{0} 中最大的几个值",
  "and {0} more": "等另外 {0} 个", "Find a layer": "搜索层", "{0} of {1}": "{0} / {1}", "No match": "无匹配",
  "Zoom in": "放大", "Zoom out": "缩小", "Fit": "全图", "NPU, 8 bits": "NPU，8 位",
  "NPU, 16 bits": "NPU，16 位", "CPU": "CPU", "Input or output": "输入或输出",
  "Drag or scroll to move. Hold Ctrl and scroll to zoom. Click a layer for its details.":
    "拖动或滚动以移动，按住 Ctrl 滚动以缩放，点击层查看详情。",
  "Drag to move. Hold Ctrl and scroll to zoom. Click a layer for its details.": "拖动以移动，按住 Ctrl 滚动以缩放，点击层查看详情。",
  "Source nodes": "源模型节点", "Its rounding limits the outputs to": "其舍入将输出限制在",

  "rotation": "旋转", "outlier splitting": "离群值拆分", "equalization": "均衡", "smoothing": "平滑",
  "curve scaling": "曲线缩放", "rounding": "舍入优化", "bias correction": "偏置校正",
  "compute": "计算", "memory": "访存", "activation": "激活函数", "overhead": "固定开销", "fused": "已融合", "free": "无开销",
  "The median error of an estimate is {0}.": "估计的中位误差为 {0}。", "The slowest layers": "最慢的层",
  "The slowest layer is {0}, with an estimated {1}. Those listed here take {2} of the layers' time.":
    "最慢的层是 {0}，估计耗时 {1}。下列各层合计占所有层耗时的 {2}。",
  "The model needs an estimated {0} in all.": "模型估计共需 {0} 内存。",
  "Its live tensors peak at {0}, during this layer:": "存活张量的峰值为 {0}，出现在这一层：",

  "Use 16 bits": "改用 16 位", "Back to 8 bits": "改回 8 位", "Clear": "清除",
  "1 layer will get 16 bits.": "1 个层将改用 16 位。", "{0} layers will get 16 bits.": "{0} 个层将改用 16 位。",
  "1 layer will go back to 8 bits.": "1 个层将改回 8 位。", "{0} layers will go back to 8 bits.": "{0} 个层将改回 8 位。",
  "The inputs and outputs will be float16.": "输入和输出将改为 float16。",
  "Add these lines at the end of the file that --save-settings wrote, and convert with --settings.":
    "请把这几行加到 --save-settings 所写文件的末尾，再用 --settings 转换。",
  "Also give --io float16.": "同时加上 --io float16。",
  "What gains most from 16 bits": "改用 16 位收益最大的层", "Outputs' SQNR": "输出信噪比",
  "In the order to take them, by their effect on the outputs. Each suggestion has the neighbours that it needs, and adds to those above it. The gains are simulated on {0} sample(s).":
    "依据对输出的影响，按建议采用的先后排列。每条建议都已包含所需的相邻层，并叠加在上面各条之上。收益由 {0} 个样本仿真得出。",
  "float16 inputs and outputs. A C program must treat them as such.": "输入和输出改为 float16，C 程序须按此类型读写。",
  "This build is from an older Knapper. Convert the model again to get suggestions.":
    "此次转换来自旧版 Knapper。重新转换模型即可得到建议。",
  "Suggestions need a calibrated 8-bit build of a float model, whose outputs depend smoothly on its layers.":
    "只有由浮点模型经校准得到、且输出随各层平滑变化的 8 位模型才有建议。",
  "This chip runs only 8-bit layers.": "此芯片只能运行 8 位的层。",
  "No further layers in 16 bits would gain as much as 1 dB.": "再把其他层改为 16 位，收益也不足 1 dB。",
  "Time against accuracy": "耗时与精度", "This build": "本次转换", "Other mixes": "其他混合方案",
  "The outputs' simulated SQNR with fewer or more layers in 16 bits. Click a point to choose it.":
    "16 位的层减少或增多时，输出的仿真信噪比。点击一个点即可选用。",
  "The ticked layers are not a point on this curve.": "所勾选的层不对应曲线上的任何一点。",
  "Layers in 16 bits": "16 位的层", "The slowest first. In 8 bits they are usually faster, and less exact.": "最慢的排在最前。改回 8 位通常更快，但精度更低。",
  "The layers whose rounding matters most": "舍入影响最大的层",
  "The outputs' SQNR if only this layer's result were rounded. The result has 16 bits only if the layers that read it have them too.":
    "仅对该层的结果做舍入时，输出的信噪比。只有读取该结果的层也是 16 位，该结果才是 16 位。",
  "A layer's own error says little about its effect on the outputs.": "一个层自身的误差，并不能说明它对输出的影响。",

  "Difference": "差值", "the same": "相同", "Scores": "得分", "Agreement with float": "与浮点模型的一致性",
  "Keypoint mAP": "关键点 mAP", "Keypoint mAP50": "关键点 mAP50", "Mask mAP": "掩码 mAP", "Mask mAP50": "掩码 mAP50",
  "Lines found": "文本行检出", "Lines read right": "整行识别正确率", "Character error rate": "字符错误率",
  "Cosine": "余弦相似度", "KL divergence": "KL 散度", "Results that agree with float": "与浮点一致的结果",
  "Likeness to float's results": "与浮点结果的相似度", "Layers whose type differs": "类型不同的层",
  "Simulated on {0} calibration sample(s).": "由 {0} 个校准样本仿真得出。", "Simulated on {0} photo(s).": "由 {0} 张照片仿真得出。",
  "One of the builds has no agreement with float: it had no samples, or is from an older Knapper.":
    "其中一次转换没有一致性数据：它没有样本，或来自旧版 Knapper。",
  "The builds were measured on different samples or tasks, so the difference says little.":
    "两次转换所用的样本或任务不同，差值的参考意义不大。",
  "Neither build has a figure in its task's own measure, so SQNR stands in for it.": "两次转换都没有任务本身的指标，这里以信噪比代替。",
};

let language = navigator.language.startsWith("zh") ? "zh" : "en";
try {
  language = localStorage.getItem("knapper-language") || language;
} catch {
  // A page that is opened from a file may have no storage.
}

function t(text, ...values) {
  const pattern = language === "zh" && Object.hasOwn(CHINESE, text) ? CHINESE[text] : text;
  return values.length ? pattern.replace(/\{(\d)\}/g, (_, place) => values[place]) : pattern;
}

const MESSAGES = new Map();

function addMessages(chineseByEnglish) {
  for (const [english, chinese] of Object.entries(chineseByEnglish)) MESSAGES.set(english, chinese);
}

function said(text) {
  return (language === "zh" && MESSAGES.get(text)) || text;
}

function languageButton(redraw) {
  document.documentElement.lang = language === "zh" ? "zh-CN" : "en";
  const onclick = () => {
    language = language === "zh" ? "en" : "zh";
    try {
      localStorage.setItem("knapper-language", language);
    } catch {
      // The choice then lasts until the page is closed.
    }
    redraw();
  };
  return el("button.quiet", { onclick }, language === "zh" ? "English" : "中文");
}
